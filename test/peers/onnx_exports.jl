# What both of PyTorch's exporters write, at other sizes than the export's. Outputs are compared with
# ONNX Runtime's, also after saving, and gradients with PyTorch's.

using NativeOps, Test

include("../support/exports.jl")
include("../support/onnx.jl")

const EXPORTS = exported(ENV["EXPORTERS_PYTHON"], joinpath(@__DIR__, "onnx_exports.py"))

# The elements of an array and of its gradient.
const Weight = NTuple{2, Vector{Float32}}

elements(x) = Array(vec(x))
numbers(weights::Vector{Weight}) = Set{Float32}(Iterators.flatten(first.(weights)))

# An exporter may rename, transpose, reorder or copy a weight, so an element is known by its value.
function by_value(weights::Vector{Weight})
    sums = Dict{Float32, Float32}()
    for (values, slopes) in weights, (value, slope) in zip(values, slopes)
        sums[value] = get(sums, value, 0) + slope
    end
    return sums
end

# Those that the other side has too. A convolution into which a batch norm was folded is not among them.
function shared(weights::Vector{Weight}, others::Vector{Weight})
    known = numbers(others)
    return filter(weight -> issubset(weight[1], known), weights)
end

# How often inference calls some operators, where the plan has recognised the layers. A GELU that is
# left stands after a convolution, since a product applies its own. The speech model has four layer
# norms and a group norm, which uses the same kernel.
const RECOGNISED = Dict(
    "bert" => (attention = 2, softmax = 0, layer_norm = 5, matmul = 12, gelu = 0),
    "gpt2" => (attention = 2, softmax = 0, layer_norm = 5, matmul = 9),
    "llama" => (attention = 2, softmax = 0, matmul = 15),
    "speech" => (attention = 1, softmax = 0, layer_norm = 5, gelu = 3),
    "vit" => (
        attention = 2,
        softmax = 0,
        layer_norm = 5,
        matmul = 9,
        gelu = 0,
        broadcast = 0,
    ),
)

@testset "PyTorch's exports" begin
    foreach(name -> cp(joinpath(EXPORTS, name), joinpath(FOLDER, name)), readdir(EXPORTS))
    names = chopsuffix.(filter(endswith(".onnx"), readdir(FOLDER)), ".onnx")
    @test length(names) == 18
    @testset "$name" for name in names
        net, params = load_onnx(file(name, "onnx"))
        inputs, torch = load_arrays(file(name, "inputs")), load_arrays(file(name, "torch"))
        submit(name, net, params, inputs)
        merge!(params, inputs)
        table = NativeOps.trace(() -> net(params), tempname())
        for (op, count) in pairs(get(RECOGNISED, first(split(name, '_')), (;)))
            @test sum(row.calls for row in table if row.op == String(op); init = 0) == count
        end

        y, back = pullback(net, params)
        @test size(y) == size(torch[:y]) &&
            isapprox(elements(y), elements(torch[:y]); rtol = 1.0e-4)

        grads = only(back(torch[:mix]))
        ours = Weight[
            (elements(x), elements(grads[key]))
            for (key, x) in params
            if eltype(x) == Float32
        ]
        theirs = Weight[
            (
                elements(x),
                elements(torch[Symbol(replace(String(key), "value:" => "gradient:"))]),
            )
            for (key, x) in torch
            if startswith(String(key), "value:")
        ]
        kept = shared(theirs, ours)
        @test length(kept) >=
            (occursin(r"convolutional|video", name) ? 5 : length(theirs) - 2)
        found, expected = by_value(shared(ours, theirs)), by_value(kept)
        least = 1.0e-6 * maximum(abs, values(expected))
        for (values, _) in kept
            a, b = ([sums[value] for value in values] for sums in (found, expected))
            @test maximum(abs, a - b) <= 1.0e-3 * maximum(abs, b) + least
        end
    end
    @test runtime("judge", FOLDER) == []
end
