# What the files of a release hold. `write.jl` saves these values, and the suite `released` expects them.

using NativeOps

function plain_arrays()
    types = (Float16, Float32, Float64, Int8, UInt8, Int32, Int64)
    arrays = Dict{Symbol, Array}(nameof(T) => T[1 2 3; 4 5 127] for T in types)
    arrays[:Bool], arrays[:scalar] = [true, false, true], fill(-2.5)
    arrays[:empty], arrays[Symbol("größe")] = Base.zeros(Float32, 2, 0), [Inf, NaN, -0.0]
    return arrays
end

const LIST = [[1.0, 2.0], Float32[3 4]]
const SPARSE = Float32[0 1 0; 0 2 3]

nested(scale::Int) = (
    layers = [
        (w = NDArray(scale * Float32[1 2; 3 4]), f = relu),
        Dict(7 => (NDArray(scale * [5.0]), scale * [6, 7])),
    ],
    named = Dict("a.b" => NDArray(scale * Int32[8])),
    epoch = 3scale,
)

const OPTIMISERS = (
    sgd = () -> SGD(; lr = 0.1, momentum = 0.9),
    adam = () -> Adam(; lr = 0.1, weight_decay = 0.01),
)

function new_run(make_optimiser, tied::Bool)
    a = NDArray([1.0, -2.0])
    return (
        params = (; a, b = tied ? a : NDArray([0.5, 3.0])),
        optimiser = make_optimiser(),
    )
end

function train!(run, steps::Int)
    for _ in 1:steps
        (grads,) = gradient(p -> sum(3 .* p.a .* p.a .- p.b), run.params)
        update!(run.optimiser, run.params, grads)
    end
    return run
end

@kwdef struct Affine <: NativeOp
    by::Float32 = 1
    shift::Tuple{Int, Int} = (0, 0)
end

NativeOps.forward(op::Affine, (x,), (y,)) = y .= op.by .* x .+ op.shift
register_op("released_affine", Affine)

const WEIGHT, BIAS = Float32[1 0; 2 1; 0 -1], Float32[0.5, -0.5]
