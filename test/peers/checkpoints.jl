# Checkpoints in both directions: written here and run by MXNet, and the reverse.

using NativeOps, Random, Statistics, Test

"The twin of the Python operator `softmax`, whose labels count from zero."
struct Softmax <: NativeOp end

NativeOps.list_arguments(::Softmax) = ["data", "label"]
NativeOps.infer_shape(::Softmax, (data, _)) = ([data, (data[end],)], [data])

function NativeOps.forward(::Softmax, (x, _), (y,))
    y .= exp.(x .- maximum(x; dims = 1))
    y ./= sum(y; dims = 1)
end

function NativeOps.backward(::Softmax, _, (_, label), (y,), (dx, _))
    dx .= y .- (axes(y, 1) .== label' .+ 1)
end

"The twin of the Python operator `gain`."
@kwdef struct Gain{T} <: NativeOp
    ratio::NTuple{2, Int}
    negate::Bool = false
    rate::T = 0.5f0
end

factor(op::Gain) = (op.negate ? -1 : 1) * op.rate * op.ratio[1] / op.ratio[2]

NativeOps.list_arguments(::Gain) = ["data", "gamma"]
NativeOps.list_auxiliary_states(::Gain) = ["steps"]
NativeOps.infer_shape(::Gain, (data, _)) = ([data, data[1:1]], [data], [(1,)])

function NativeOps.forward(op::Gain, ctx, (x, gamma), (y,))
    y .= factor(op) .* x .* gamma
    ctx.aux[1] .+= ctx.is_train
end

function NativeOps.backward(op::Gain, (dy,), (x, gamma), _, (dx, dgamma))
    dx .= factor(op) .* dy .* gamma
    dgamma .= factor(op) .* vec(sum(dy .* x; dims = 2))
end

register_op("softmax", Softmax)
register_op("gain", Gain)

const FOLDER = mktempdir()
const RNG = Xoshiro(1)

mxnet(command) = run(
    `$(ENV["MXNET_PYTHON"]) $(joinpath(@__DIR__, "checkpoints.py")) $command $FOLDER`,
)
noise(dims...) = NDArray(randn(RNG, Float32, dims))

"Saves `net` with random parameters, and `inputs` beside it."
function save(name::String, net::Graph; inputs...)
    params = init_params(net; (key => size(x) for (key, x) in inputs)...)
    foreach(
        key -> params[key] .+= 0.2f0 .* abs.(noise(size(params[key])...)),
        sort!([keys(params)...]),
    )
    save_checkpoint(joinpath(FOLDER, name), 0, net, params)
    save_arrays(joinpath(FOLDER, "$name.inputs"), Dict(inputs))
end

"Repeats what checkpoints.py did with a checkpoint, and compares all that it left."
function compare(name::String)
    net, params = load_checkpoint(joinpath(FOLDER, name), 0)
    merge!(params, load_arrays(joinpath(FOLDER, "$name.inputs")))
    outputs(params) = (ys = net(params); ys isa Tuple ? ys : (ys,))
    numbered(prefix, ys) = Dict(Symbol(prefix, i - 1) => y for (i, y) in enumerate(ys))
    found = numbered(:inference, outputs(params))
    grads, = gradient(params) do params
        ys = outputs(params)
        merge!(found, numbered(:training, ys))
        return sum(sum, ys)
    end
    @testset "$key" for (key, result) in load_arrays(joinpath(FOLDER, "$name.results"))
        expected = Array(result)
        actual = Array(get(() -> something(grads[key], params[key]), found, key))
        @test size(actual) == size(expected)
        @test isapprox(actual, expected; rtol = 1.0e-4, atol = 1.0e-5)
    end
end

function convnet()
    x = operator("Convolution"; kernel = (3, 3), num_filter = 4, no_bias = true)(Variable(
        :data,
    ))
    x = maxpool(relu.(operator("BatchNorm"; fix_gamma = false)(x)), (2, 2))
    x = meanpool(
        conv(x, Variable(:kernel_weight; shape = (2, 1, 4, 3)); pad = (1, 0)),
        (1, 2),
    )
    x = operator("FullyConnected"; num_hidden = 3)(x)
    return operator("SoftmaxOutput")(x; name = :softmax)
end

# These must be saved under their own names, since those of their successors mean something else.
function old_layers()
    x = operator("Pooling_v1"; kernel = (2, 2), pad = (1, 1))(Variable(:data))
    y, _, variance = operator("BatchNorm_v1"; fix_gamma = false, output_mean_var = true)(x)
    return Graph(operator("make_loss"; grad_scale = 3)(y.^3), stop_gradient(variance))
end

function functions()
    x, w = Variable(:x), Variable(:w)
    y = tanh.(w * x .- 0.5) ./ (1 .+ sum(abs2, x; dims = 1))
    left, right = operator("SliceChannel"; num_outputs = 2, axis = 0)(y)
    return Graph(
        vcat(left, 2right.^2)[2:5, :],
        softmax(transpose(y); dims = 2) .* transpose(y),
        permutedims(reshape(x, 2, 2, :), (3, 1, 2)),
        Float32.(onecold(x)) .* sum(x),
        clamp.(x, -0.5, 0.5),
        maximum(max.(x, 0.1); dims = 2),
        mean(hcat(x, exp.(x))[:, 2:2:end]),
    )
end

@testset "checkpoints" begin
    @testset "MXNet's, with Python operators" begin
        mxnet("write")
        compare("custom")
    end
    @testset "an unrolled $name cell" for name in (
            "lstm",
            "single",
            "stack",
            "gluon",
            "conv",
        )
        compare("unrolled_$name")
    end

    net, params = load_checkpoint(joinpath(FOLDER, "custom"), 0)
    save_checkpoint(joinpath(FOLDER, "resaved"), 0, net, params)
    cp(joinpath(FOLDER, "custom.inputs"), joinpath(FOLDER, "resaved.inputs"))
    softmax_label = NDArray(Float32[2, 0, 1, 1])
    twins = Softmax()(
        Gain(; ratio = (3, 4), negate = true)(Variable(:data));
        name = :softmax,
    )
    save("twins", twins; data = noise(3, 4), softmax_label)
    save("convnet", convnet(); data = noise(8, 6, 2, 4), softmax_label)
    save("functions", functions(); x = noise(4, 6), w = noise(3, 4))
    save("old", old_layers(); data = noise(8, 6, 2, 4))
    mxnet("run")
    @testset "$name" for name in ("resaved", "twins", "convnet", "functions", "old")
        compare(name)
    end
end
