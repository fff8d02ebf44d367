# Memory stays bounded with no waits and no explicit collections.

using NativeOps, Test

struct AddOne <: NativeOp end
NativeOps.forward(::AddOne, (x,), (y,)) = y .= x .+ 1

struct Head <: NativeOp end
NativeOps.infer_shape(::Head, (x,)) = ([x], [(1,)])
NativeOps.forward(::Head, (x,), (y,)) = y[1] = x[1]

status(key) = 1024 *
    parse(Int, match(Regex("$key:\\s*(\\d+)"), read("/proc/self/status", String))[1])

# How far `f()` takes the resident memory above where it started.
@noinline function growth(f)
    write("/proc/self/clear_refs", "5")
    before = status("VmRSS")
    f()
    return status("VmHWM") - before
end

# How many collections `f()` causes once it has been compiled.
function collections(f)
    f()
    NativeOps.collect_garbage(true)
    before = Base.gc_num().pause
    f()
    return Base.gc_num().pause - before
end

function repeatedly(f, x, count)
    for _ in 1:count
        x = f(x)
    end
    return Array(x)[1]
end

function holdings()
    foreach(_ -> (GC.gc(); synchronize()), 1:3)
    return memory_stats().live, NativeOps.sweep_roots()
end

# The exception refers to a view of the array whose failure it becomes.
@noinline function fail_and_read(x)
    y = Callback((_, _, y) -> y[0])(x)
    return @test failure(y).cause isa BoundsError
end

include("../support/callback.jl")
include("../support/errors.jl")
include("../support/threads.jl")

const small, large = NDArray(zeros(Float32, 16)), NDArray(zeros(Float32, 2^20))

@testset "memory" begin

    plus_one(x) = x .+ 1
    repeatedly(plus_one, large, 1) + repeatedly(AddOne(), small, 1)
    before = holdings()

    grown = growth(() -> @test repeatedly(AddOne(), small, 10^6) == 10^6)
    println("a million calls: ", grown >> 20, " MB")
    @test grown < 200 << 20
    foreach(_ -> fail_and_read(small), 1:100)
    @test holdings() == before

    for f in (plus_one, AddOne())
        count = f === plus_one ? 5000 : 300
        grown = growth(() -> @test repeatedly(f, large, count) == count)
        println("$count temporaries of 4 MB: ", grown >> 20, " MB")
        @test grown < 400 << 20
    end

    # A copy leaves the collection to a later call, when its source may be garbage, but not for ever.
    batch = zeros(Float32, 2^20)
    @test collections(() -> foreach(_ -> NDArray(batch), 1:10)) == 0
    @test collections(() -> (foreach(_ -> NDArray(batch), 1:10); plus_one(small))) == 1
    @test growth(() -> foreach(_ -> NDArray(batch), 1:300)) < 400 << 20

    # Queued calls hold their inputs, however small their results are.
    growth(() -> wait(Head()(batch)))
    grown = growth(() -> foreach(_ -> Head()(batch), 1:300))
    println("300 inputs of 4 MB: ", grown >> 20, " MB")
    @test grown < 400 << 20
    @test holdings() == before

    # Small blocks come from the allocator, and large ones straight from the system.
    for length in (2^13, 2^20)
        start = status("VmRSS")
        arrays = [NativeOps.ones(length) for _ in 1:(160 << 20) ÷ length]
        synchronize()
        foreach(free!, arrays)
        is_back() = memory_stats().pooled < 4 << 20 && status("VmRSS") < start + (64 << 20)
        @test timedwait(is_back, 120) === :ok
    end

    # A thread that slept all along was never scheduled. The pool's sweeper ends instead.
    @test timedwait(() -> isempty(threads_named("nativeops-sweep")), 120) === :ok
    engine = threads_named("nativeops")
    activity() = [read("$thread/schedstat", String) for thread in engine]
    is_idle() = (start = activity(); sleep(0.3); activity() == start)
    @test !isempty(engine) && any(_ -> is_idle(), 1:20)
end
