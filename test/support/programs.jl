# Random programs, run on the engine and on a serial model with plain arrays.

using Random: RandomDevice, Xoshiro

# What a program throws on purpose.
struct Injected <: Exception
    step::Int
end

# `y = x + 1` through `depth` nested calls. The innermost may throw, collect garbage or yield.
struct Step{U, S} <: NativeOp
    depth::Int
    throws::Int
    disturbance::Int
end

NativeOps.uses_ndarrays(::Step{U}) where {U} = U
NativeOps.threadsafe(::Step{U, S}) where {U, S} = S

function NativeOps.forward(op::Step{U, S}, (x,), (y,)) where {U, S}
    if op.depth > 0
        inner = Step{!U, S}(op.depth - 1, op.throws, op.disturbance)
        y .= U ? inner(x) : fetch(Threads.@spawn Array(inner(x)))
        return nothing
    end
    op.disturbance == 1 && GC.gc(false)
    op.disturbance == 2 && yield()
    op.throws == 0 || throw(Injected(op.throws))
    y .= x .+ 1
    return nothing
end

NativeOps.backward(::Step, (dy,), _, _, (dx,)) = dx .= dy

# `x` with `extra` zeros after it, in an output whose size `forward` sets. It may throw afterwards.
struct Padded{U} <: NativeOp
    extra::Int
    throws::Int
end

NativeOps.uses_ndarrays(::Padded{U}) where {U} = U
NativeOps.infer_shape(::Padded, (x,)) = ([x], [(nothing,)])

function NativeOps.forward(op::Padded, (x,), (y,))
    view(resize!(y, length(x) + op.extra), 1:length(x)) .= x
    isodd(op.extra) && yield()
    op.throws == 0 || throw(Injected(op.throws))
    return nothing
end

NativeOps.backward(::Padded, (dy,), _, _, (dx,)) = dx .= view(dy, 1:length(dx))

# `y = x² / 4`, with no backward. It may throw, yield, call another of its kind, or give other values
# each time that it runs.
struct Parabola{U} <: NativeOp
    throws::Int
    disturbance::Int
end

NativeOps.uses_ndarrays(::Parabola{U}) where {U} = U
NativeOps.threadsafe(op::Parabola) = op.disturbance == 1

function NativeOps.forward(op::Parabola{U}, (x,), (y,)) where {U}
    op.disturbance == 2 && yield()
    op.disturbance == 3 && return y .= Parabola{!U}(op.throws, 2)(x)
    op.throws == 0 || throw(Injected(op.throws))
    op.disturbance == 4 && return y .= x .+ 1000 .* rand(RandomDevice())
    return y .= 0.25 .* (x .* x)
end

# An array, the values that it should hold, and the failure that it should report.
mutable struct Tracked
    array::NDArray{Float64, 1}
    values::Vector{Float64}
    failure::Int
end

Base.@kwdef mutable struct Counts
    programs::Int = 0
    steps::Int = 0
    callbacks::Int = 0
    throws::Int = 0
    collections::Int = 0
    reads::Int = 0
    failed_reads::Int = 0
end

function check_read(x::Tracked, counts)
    counts.reads += 1
    got = try
        Array(x.array)
    catch e
        e isa OperatorError || rethrow()
        counts.failed_reads += 1
        e.cause
    end
    expected = x.failure == 0 ? x.values : Injected(x.failure)
    return isequal(got, expected) || error("read $got, but a serial run gives $expected")
end

first_failure(a, b) = a.failure == 0 ? b.failure : a.failure

function random_operator(rng, number, counts)
    depth, disturbance = rand(rng, (0, 0, 0, 1, 2, 5)),
        rand(rng) < 0.004 ? 1 : rand(rng, (0, 0, 2))
    throws = rand(rng) < 0.03 ? number : 0
    counts.callbacks += depth + 1
    counts.throws += throws != 0
    counts.collections += disturbance == 1
    return Step{rand(rng, Bool), rand(rng) < 0.2}(depth, throws, disturbance)
end

# Sets `target` to `a` by way of a padded array, or to the gradient of that given `b`. Whatever needs
# the padded size throws the failure at once, and then `target` stays as it was.
function run_sized_step!(target, a, b, rng, number, counts)
    op = Padded{rand(rng, Bool)}(rand(rng, 0:3), rand(rng) < 0.1 ? number : 0)
    counts.callbacks += 1
    counts.throws += op.throws != 0
    n, is_gradient = length(a.values), rand(rng, Bool)
    expected = a.failure == 0 ? op.throws : a.failure
    unpadded(y) = length(y) == n + op.extra ? y[1:n] : error("the size is $(size(y))")
    got = try
        target.array = if is_gradient
            only(pullback(unpadded ∘ op, a.array)[2](b.array))
        else
            y = op(a.array)
            other = Threads.@spawn length(y)
            copy = unpadded(y)
            fetch(other) == length(y) || error("two tasks saw different sizes")
            copy
        end
        target.values, target.failure = is_gradient ? (b.values, b.failure) : (a.values, 0)
        0
    catch e
        e isa OperatorError && e.cause isa Injected || rethrow()
        e.cause.step
    end
    return got == expected || error("got failure $got, but a serial run gives $expected")
end

# Sets `target` from a derived gradient at `a` given `b`, or from the gradient of that.
function run_derived_step!(target, a, b, rng, number, counts)
    op = Parabola{rand(rng, Bool)}(rand(rng) < 0.1 ? number : 0, rand(rng, 0:4))
    counts.callbacks += 2
    counts.throws += op.throws != 0
    failures = (a.failure, op.throws, b.failure, 0)
    expected = failures[something(findfirst(!=(0), failures), 4)]
    slope(f) = x -> only(pullback(f, x)[2](b.array))
    is_nested = rand(rng, Bool) && op.disturbance != 4
    grad = (is_nested ? slope(slope(op)) : slope(op))(a.array)
    if op.disturbance == 4 && expected == 0
        try
            wait(grad)
        catch e
            return occursin("second run", e.cause.msg) || rethrow()
        end
        return iszero(b.values) || error("a forward that differs was differentiated")
    end
    values = 0.5 .* b.values .* (is_nested ? b.values : a.values)
    target.array = clamp.(grad, -1, 1) .+ 0.125
    return target.values, target.failure = clamp.(values, -1, 1) .+ 0.125, expected
end

function run_step!(xs, rng, number, counts)
    a, b, target = rand(rng, xs), rand(rng, xs), rand(rng, xs)
    kind = rand(rng, 1:12)
    if kind <= 2
        target.array = (a.array .- b.array) .* 0.5
        target.values, target.failure = (a.values .- b.values) .* 0.5, first_failure(a, b)
    elseif kind <= 4
        target.array .-= 0.5 .* a.array
        target.failure = first_failure(target, a)
        target.failure == 0 && (target.values = target.values .- 0.5 .* a.values)
    elseif kind <= 7
        op = random_operator(rng, number, counts)
        target.array = op(a.array)
        target.values, target.failure = a.values .+ 1,
            a.failure == 0 ? op.throws : a.failure
    elseif kind == 8
        op = random_operator(rng, number, counts)
        (target.array,) = pullback(op, a.array)[2](b.array)
        failures = (a.failure, op.throws, b.failure, 0)
        target.values, target.failure = b.values,
            failures[something(findfirst(!=(0), failures), 4)]
    elseif kind == 9
        target.values, target.failure = rand(rng, length(a.values)), 0
        copyto!(target.array, target.values)
    elseif kind == 10
        run_sized_step!(target, a, b, rng, number, counts)
    elseif kind == 11 && (length(a.values) < 10_000 || rand(rng) < 0.1)
        run_derived_step!(target, a, b, rng, number, counts)
    else
        check_read(a, counts)
    end
    return counts.steps += 1
end

# Runs one program, and throws if it ever differs from the model. Some use arrays large enough for the
# engine's threads.
function run_program(seed, counts = Counts(); steps = 200)
    rng = Xoshiro(seed)
    n = rand(rng, (3, 5000, 80_000))
    xs = [(values = rand(rng, n); Tracked(NDArray(values), values, 0)) for _ in 1:6]
    foreach(number -> run_step!(xs, rng, number, counts), 1:steps)
    foreach(x -> check_read(x, counts), xs)
    counts.programs += 1
    return counts
end

# Takes the injected failures that no read has seen.
function discard_injected()
    while true
        try
            return synchronize()
        catch e
            e isa OperatorError && e.cause isa Injected || rethrow()
        end
    end
end
