# engine.jl NAME SECONDS: one measurement of the engine alone. Replies with numbers, as run.jl reads.

using Statistics: median

include("workloads.jl")
include(joinpath("..", "test", "libraries", "build.jl"))

"Keeps one core busy for a number of rounds."
struct Spin{Threadsafe} <: NativeOp
    rounds::Int
end

NativeOps.threadsafe(::Spin{Threadsafe}) where {Threadsafe} = Threadsafe

function NativeOps.forward(op::Spin, (x,), (y,))
    y[1] = foldl((value, _) -> cos(value), 1:op.rounds; init = x[1])
end

"Reads one element, so that its work does not grow with the array."
struct First <: NativeOp end

NativeOps.infer_shape(::First, shapes) = (shapes, [(1,)])
NativeOps.forward(::First, (x,), (y,)) = y[1] = x[1]

"The median time of a unit of each piece of work, sampled in turn."
function medians(works::Vector, seconds::Float64, rounds::Int = 5)
    sample(first(works), seconds)
    samples = [sample(work, seconds) for work in works, _ in 1:rounds]
    return vec(median(samples; dims = 2))
end

"How much faster two independent calls are together than one after the other."
function together(first_call, second_call, seconds::Float64)
    apart() = (wait(first_call()); wait(second_call()))
    at_once() = foreach(wait, (first_call(), second_call()))
    serial, parallel = medians([(1, apart), (1, at_once)], seconds, 21)
    return serial / parallel
end

function threads(seconds::Float64)
    x = NativeOps.ones(1)
    call() = Spin{true}(2_000_000)(x)
    return [together(call, call, seconds)]
end

function overlap(seconds::Float64)
    x, a = NativeOps.ones(1), NativeOps.rand(1024, 1024)
    spin = (1_000_000, () -> wait(Spin{false}(1_000_000)(x)))
    each_round, product = medians([spin, (1, () -> wait(a * a))], seconds / 4)
    op = Spin{false}(round(Int, product / each_round))
    return [together(() -> a * a, () -> op(x), seconds)]
end

function queue(seconds::Float64)
    lengths = (1000, seconds < 0.05 ? 10^4 : 10^6)
    costs(step) = medians([chain(step, calls) for calls in lengths], seconds, 3)
    return [costs(AddOne()); costs(x -> x .+ 1)]
end

function sizes(seconds::Float64)
    return medians([roundtrip(First(), NativeOps.ones(n)) for n in (16, 1 << 24)], seconds)
end

function library(seconds::Float64)
    swish = operator(load_library(build_layers("-O")), "swish")
    return medians([chain(op) for op in (operator("relu"), swish)], seconds)
end

function derivation(seconds::Float64)
    return medians([roundtrip(Populations(), NDArray(RATES)), derived()], seconds)
end

const MEASUREMENTS = (; threads, overlap, queue, sizes, library, derivation)

reply(MEASUREMENTS[Symbol(ARGS[1])](parse(Float64, ARGS[2]))...)
