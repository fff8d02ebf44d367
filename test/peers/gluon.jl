# Models of GluonCV, GluonNLP and Gluon against MXNet, as they are loaded and as they are saved again.
#
# It takes one small model of each kind. Give `all`, or names from gluon.py, as arguments to take others.

using NativeOps, Test

include("../support/exports.jl")
include("../support/onnx.jl")

const PYTHON, SCRIPT = ENV["GLUON_PYTHON"], joinpath(@__DIR__, "gluon.py")
const MODELS = isempty(ARGS) ? exported(PYTHON, SCRIPT) : mktempdir()
isempty(ARGS) || run(`$PYTHON $SCRIPT $MODELS $ARGS`)

# The arrays that gluon.py has stored under `kind`, by name.
function recorded(record, kind::String)
    return Dict{Symbol, Any}(
        Symbol(chopprefix(String(key), "$kind:")) => x
        for (key, x) in record
        if startswith(String(key), "$kind:")
    )
end

function listed(record, kind::String)
    named = recorded(record, kind)
    return Any[named[Symbol(i)] for i in sort!(parse.(Int, String.(keys(named))))]
end

flat(x) = Vector{Float64}(vec(Array(x)))

# The largest difference, relative to the largest of MXNet's elements.
function distance(ours, theirs)
    (size(ours), eltype(ours)) == (size(theirs), eltype(theirs)) || return Inf
    return maximum(abs, flat(ours) - flat(theirs)) /
        maximum(abs, flat(theirs); init = 1.0e-3)
end

# The share of MXNet's detections that we have too. Rounding decides the order of scores that are nearly
# equal, and now and then which box is suppressed, so they are compared as sets.
function shared_detections(ours, theirs)
    size.(ours) == size.(theirs) || return 0.0
    count, batch = size(theirs[1])[(end - 1):end]
    table(ys) = reduce(
        vcat,
        [
            reshape(flat(y) ./ maximum(abs, flat(like)), :, count, batch)
            for (y, like) in zip(ys, theirs)
        ],
    )
    a, b = table(ours), table(theirs)
    found = [(i, image) for i in 1:count, image in 1:batch if b[2, i, image] > 0]
    has((i, image)) = any(
        j -> maximum(abs, a[:, j, image] - b[:, i, image]) < 1.0e-3,
        1:count,
    )
    return Base.count(has, found) / length(found)
end

function check_outputs(name, ours, theirs)
    if occursin(r"ssd|yolo|center_net|rcnn", name)
        # CenterNet's classes and scores have no dimension of length one.
        rows(ys) = Any[ndims(y) == 2 ? reshape(y, 1, size(y)...) : y for y in ys]
        @test shared_detections(rows(ours), rows(theirs)) >= 0.95
    else
        @test length(ours) == length(theirs)
        @test maximum(splat(distance), zip(ours, theirs)) < 2.0e-4
    end
end

# The inputs that are saved as ONNX with free lengths.
const FREE = Dict(
    "gru" => (; data = (5, :length, :batch)),
    "rnn" => (; data = (5, :batch, :length)),
    "bert" => (; data0 = (:length, :batch), data1 = (:length, :batch), data2 = (
        :batch,
    ), data3 = (3, :batch)),
    "transformer" => (; data0 = (16, 7, :batch), data1 = (16, 5, :batch), data2 = (
        :batch,
    ), data3 = (:batch,)),
    "stacked_cells" => (; data0 = (5, 4, :batch), data1 = (:batch,)),
    "volumes" => (; data = (7, 6, 5, 3, :batch)),
    "yolo3_mobilenet0.25_voc" => (; data = (64, 64, 3, :batch)),
    "fastscnn_citys" => (; data = (64, 64, 3, :batch)),
)

@testset "Gluon's models" begin
    names = chopsuffix.(filter(endswith(".nd"), readdir(MODELS)), ".nd")
    @test length(names) >= (isempty(ARGS) ? 25 : length(ARGS))
    results(path) = listed(load_arrays(path), "output")
    @testset "$name" for name in names
        net, params = load_checkpoint(joinpath(MODELS, name), 0)
        record = load_arrays(joinpath(MODELS, "$name.nd"))
        inputs = recorded(record, "input")
        check_outputs(name, outputs(net, merge(params, inputs)), listed(record, "output"))

        # A network that had forgotten its input would hide the faults of its early layers.
        if haskey(inputs, :data)
            changed = outputs(net, merge(params, Dict(:data => -inputs[:data])))
            @test maximum(splat(distance), zip(changed, listed(record, "output"))) > 0.02
        end

        gradients = recorded(record, "gradient")
        if !isempty(gradients)
            _, back = pullback(params -> outputs(net, merge(params, inputs)), params)
            ours, = back(listed(record, "seed"))
            @test maximum(key -> distance(ours[key], gradients[key]), keys(gradients)) <
                1.0e-3
        end

        save_checkpoint(joinpath(FOLDER, name), 0, net, params)
        save_arrays(
            file(name, "nd"),
            Dict(Symbol("input:$key") => x for (key, x) in inputs)
        )
        save_arrays(file(name, "safetensors"), inputs)
        mv(file(name, "safetensors"), file(name, "inputs"))
        free = get(FREE, name, (;))
        save_onnx(
            file(name, "saved"),
            net,
            params;
            Dict(key => size(x) for (key, x) in inputs)...,
            free...,
        )
    end
    run(`$PYTHON $SCRIPT $FOLDER again`)
    runtime("answer", FOLDER)
    @testset "$name, saved as $ending" for name in names, ending in ("nd", "safetensors")
        check_outputs(
            name,
            results(file(name, ending)),
            results(joinpath(MODELS, "$name.nd")),
        )
    end
end
