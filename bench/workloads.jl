# The workloads in NativeOps, as a user would write them. Each returns `(units, run)`, where `run()`
# does that many units of work, waits, and returns an array for comparison with the peers'.

using NativeOps

struct AddOne <: NativeOp end

NativeOps.forward(::AddOne, in_data, out_data) = out_data[1] .= in_data[1] .+ 1

struct CrossEntropy <: NativeOp end

NativeOps.list_arguments(::CrossEntropy) = ["scores", "labels"]
NativeOps.infer_shape(::CrossEntropy, shapes) = (shapes, [()])

function NativeOps.forward(::CrossEntropy, ctx, (scores, labels), (loss,))
    p = exp.(scores .- maximum(scores; dims = 1))
    ctx.saved = p ./= sum(p; dims = 1)
    loss[] = -sum(i -> log(p[labels[i], i]), eachindex(labels)) / length(labels)
end

function NativeOps.backward(::CrossEntropy, ctx, out_grad, in_data, out_data, in_grad)
    labels, scale = in_data[2], out_grad[1][] / length(in_data[2])
    in_grad[1] .= ctx.saved .* scale
    for (column, label) in enumerate(labels)
        in_grad[1][label, column] -= scale
    end
end

"The populations of a predator-prey model after 1,000 Runge-Kutta steps. It has no backward."
struct Populations <: NativeOp end

NativeOps.infer_shape(::Populations, shapes) = (shapes, [(2,)])

function NativeOps.forward(::Populations, (rates,), (result,))
    a, b, c, d = rates
    change((x, y)) = (a * x - b * x * y, d * x * y - c * y)
    u, h = (one(a), one(a)), 0.01
    for _ in 1:1000
        k1 = change(u)
        k2 = change(u .+ h / 2 .* k1)
        k3 = change(u .+ h / 2 .* k2)
        k4 = change(u .+ h .* k3)
        u = u .+ h / 6 .* (k1 .+ 2 .* k2 .+ 2 .* k3 .+ k4)
    end
    return result .= u
end

const RATES = [1.5, 1.0, 3.0, 1.0]

"Uniform values within `±scale`, the same as those of `noise` in peers/harness.py."
function noise(T::Type, seed::Int, dims::Dims, scale::Float64 = 1.0)
    mix(z) = (z ⊻ (z >> 16)) * 0x045d9f3b
    value(index) = T((mix(mix(UInt32(seed << 24 + index - 1))) / 2^31 - 1) * scale)
    return NDArray(value.(LinearIndices(dims)))
end

eltype_named(name::AbstractString) = Dict("float32" => Float32, "float64" => Float64)[name]

function waited(y::NDArray)
    wait(y)
    return y
end

function roundtrip(op::NativeOp = AddOne(), x::NDArray = NativeOps.zeros(16))
    function run()
        for _ in 1:99
            wait(op(x))
        end
        return waited(op(x))
    end
    return 100, run
end

function chain(step::F, calls::Int = 1000) where {F}
    x = NativeOps.zeros(16)
    function run()
        y = x
        for _ in 1:calls
            y = step(y)
        end
        return waited(y)
    end
    return calls, run
end

function matmul(type::AbstractString)
    a, b = (noise(eltype_named(type), seed, (1024, 1024)) for seed in 1:2)
    return 1, () -> waited(a * b)
end

function derived()
    rates = NDArray(RATES)
    return 1, () -> waited(only(gradient(rates -> sum(Populations()(rates)), rates)))
end

function mlp((w1, b1, w2, b2, w3, b3), x)
    x = relu.(w1 * x .+ b1)
    x = relu.(w2 * x .+ b2)
    return w3 * x .+ b3
end

function lenet((w1, b1, w2, b2, w3, b3, w4, b4), x)
    x = maxpool(relu.(conv(x, w1, b1)), (2, 2))
    x = maxpool(relu.(conv(x, w2, b2)), (2, 2))
    x = relu.(w3 * reshape(x, :, size(x, 4)) .+ b3)
    return w4 * x .+ b4
end

function train(network::F, steps::Int, image::Dims, layers::Vector, batch, type) where {F}
    T, count = eltype_named(type), parse(Int, batch)
    arrays = NDArray[]
    for (seed, dims) in enumerate(layers)
        outputs = length(dims) == 2 ? first(dims) : last(dims)
        weight = noise(T, seed, dims, sqrt(6outputs / prod(dims)))
        push!(arrays, weight, NativeOps.zeros(T, outputs))
    end
    x, labels = noise(T, 0, (image..., count)), NDArray(mod1.(1:count, 10))
    params, optimiser = Tuple(arrays), SGD(; lr = 0.01)
    function run()
        for _ in 1:steps
            grads, = gradient(p -> CrossEntropy()(network(p, x), labels), params)
            update!(optimiser, params, grads)
        end
        synchronize()
        return params[2]
    end
    return steps, run
end

function infer(prefix::AbstractString)
    network, params = load_checkpoint(prefix, 0)
    x = noise(Float32, 0, (224, 224, 3, 1))
    return 1, () -> waited(network(params; data = x))
end

function onnx_inputs(prefix::AbstractString, batch::AbstractString)
    endswith(prefix, "minilm") || return (; data = noise(Float32, 0, (224, 224, 3, 1)))
    ids = [1000 + 7919(i - 1) % 20000 for i in LinearIndices((128, parse(Int, batch)))]
    inputs = (; input_ids = ids, attention_mask = one.(ids), token_type_ids = zero(ids))
    return map(NDArray, inputs)
end

onnx(prefix::AbstractString, batch::AbstractString) = onnx(
    prefix,
    onnx_inputs(prefix, batch),
)

function onnx(prefix::AbstractString, inputs::NamedTuple)
    network, params = load_onnx("$prefix.onnx")
    return 1, () -> waited(network(params; inputs...))
end

include("sweep.jl")
include("transformers.jl")

const MLP = [(256, 784), (128, 256), (10, 128)]
const LENET = [(5, 5, 1, 20), (5, 5, 20, 50), (500, 800), (10, 500)]

const WORKLOADS = Dict{String, Function}(
    "roundtrip" => roundtrip,
    "chain" => () -> chain(AddOne()),
    "mixed" => () -> chain(x -> AddOne()(x .+ 1)),
    "builtin" => () -> chain(x -> x .+ 1),
    "matmul" => matmul,
    "mlp" => (batch, type) -> train(mlp, 10, (784,), MLP, batch, type),
    "lenet" => (batch, type) -> train(lenet, 2, (28, 28, 1), LENET, batch, type),
    "infer" => infer,
    "onnx" => onnx,
    "derived" => derived,
    "sweep" => sweep,
    "many-parameters" => many_parameters,
    "encoder-step" => encoder_step,
    "minilm-step" => minilm_step,
)

"The time of one unit, over as many runs as fill `seconds`. Garbage collection is included."
function sample((units, run), seconds::Real)
    start, runs = time_ns(), 0
    while runs == 0 || time_ns() - start < 1.0e9seconds
        run()
        runs += 1
    end
    return (time_ns() - start) / (1.0e9runs * units)
end

reply(fields...) = (println(join(("=", fields...), '\t')); flush(stdout))
