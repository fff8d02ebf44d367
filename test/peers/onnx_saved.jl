# Graphs of MXNet's operators, as ONNX Runtime runs them once they are saved.

using NativeOps, Random, Test

include("../support/onnx.jl")
include("../support/protobuf.jl")

# ONNX has no operator for these, or for some of their samples.
const UNSAVED = ["_contrib_MultiBoxTarget", "erfinv", "gamma", "gammaln"]

@testset "each of MXNet's operators, with a fixed and a free batch" begin
    rng, unsaved = Xoshiro(1), String[]
    for name in first.(NativeOps.builtin_names()), (number, (text, samples)) in enumerate(
            NativeOps.builtin_samples(name),
        )
        occursin(r"random|^_sample_|^cast_storage", name) && continue
        parts = (strip.(split(part, '=')) for part in split(text, ';'; keepempty = false))
        op = operator(name; Dict(Symbol(key) => String(value) for (key, value) in parts)...)
        inputs = Dict{Symbol, Any}()
        for (index, (shape, low, high, is_index)) in enumerate(samples)
            x = low .+ (high - low) .* rand(rng, prod(shape; init = 1))
            inputs[Symbol(:x, index)] = reshape(
                Float32.(is_index ? floor.(x) : x),
                reverse(shape)...,
            )
        end
        isempty(inputs) && continue
        net = op((Variable("x$index") for index in eachindex(samples))...)
        for is_free in (false, true)
            free(dims) = is_free && dims[end] == size(inputs[:x1])[end] ?
                (dims[1:(end - 1)]..., :batch) :
                dims
            try
                submit(
                    "$name-$number-$is_free",
                    net,
                    Dict(),
                    inputs;
                    Dict(key => free(size(x)) for (key, x) in inputs)...
                )
            catch exception
                message = sprint(showerror, exception)
                is_free &&
                    occursin(r"inference failed|length that is free", message) &&
                    continue
                name in UNSAVED || println("$name $text: $message")
                push!(unsaved, name)
            end
        end
    end
    @test unique(unsaved) == UNSAVED
    @test count(endswith("true.saved"), readdir(FOLDER)) > 150
end

@testset "a checkpoint" begin
    x = conv(Variable(:data), Variable(:conv_weight; shape = (3, 3, 3, 4)); pad = 1)
    x = maxpool(relu.(operator("BatchNorm")(x)), (2, 2))
    x = x[2:end, 1:2:(end - 1), :, :] ./ 2
    net = operator("SoftmaxOutput")(
        operator("FullyConnected"; num_hidden = 3)(x),
        Variable(:label),
    )
    prefix = tempname()
    save_checkpoint(prefix, 0, net, init_params(net; data = (8, 8, 3, 1), label = (1,)))
    inputs = Dict(:data => randn(Xoshiro(1), Float32, 8, 8, 3, 5))
    submit("checkpoint", load_checkpoint(prefix, 0)..., inputs; data = (8, 8, 3, :batch))
    again, _ = load_onnx(file("checkpoint", "saved"))
    @test only(values(infer_shape(again; data = (8, 8, 3, 7)).outputs)) == (3, 7)
end

@testset "a replaced node after NonZero" begin
    nodes = node.(("at = NonZero x", "z = Gather x at", "y = Neg z"))
    net, params = load_onnx(model_file(
        (1 .=> nodes)...,
        11 => declare("x", 1),
        12 => declare("y", 1),
    ))
    changed = replace(
        net,
        "Neg" => z -> softmax(permutedims(z, (2, 1)); dims = 2)[:, 2:end] ./ 2,
    )
    submit("nonzero", changed, params, Dict(:x => Float32[1, 0, -2, 0, 3, 4, 0, 5]))
    @test size(only(load_arrays(file("nonzero", "safetensors")))) == (1, 4)
end

@testset "ONNX Runtime agrees" begin
    @test runtime("judge", FOLDER) == []
end
