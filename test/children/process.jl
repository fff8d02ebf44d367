# The engine under Julia's own pinning of threads, and in a forked child.

using NativeOps, Test

include("../support/callback.jl")
include("../support/threads.jl")

function outcome(@nospecialize(f))
    try
        return f()::Bool ? 0 : 1
    catch e
        return e isa ErrorException && occursin("before the fork", e.msg) ? 2 : 3
    end
end

# The outcome of `f` in a forked child. Julia cannot compile there, so `f` must have run before.
# Until the child ends, the parent calls `meanwhile` again and again.
function forked(@nospecialize(f), meanwhile = () -> Libc.systemsleep(0.001))
    GC.enable(false)
    child = @ccall fork()::Cint
    if child == 0
        @ccall alarm(120::Cuint)::Cuint
        @ccall _exit(outcome(f)::Cint)::Cvoid
    end
    GC.enable(true)
    status, no_hang = Ref{Cint}(-1), 1
    while (@ccall waitpid(child::Cint, status::Ptr{Cint}, no_hang::Cint)::Cint) == 0
        meanwhile()
    end
    return status[] & 0x7f == 0 ? status[] >> 8 : -1
end

const x = NativeOps.ones(200, 200)
product_is_right() = Array(x * x) == fill(200, 200, 200)

@testset "workers have the cores that the process was started with" begin
    @test product_is_right()
    @test length(workers()) == parse(Int, ARGS[2])
    @test all(==(ARGS[1]), cores.(workers()))
end

@testset "a forked child" begin
    callback_is_right() = Array(Callback((_, x, y) -> y .= 2 .* x)(x * x)) ==
        fill(400, 200, 200)
    @test outcome(product_is_right) == outcome(callback_is_right) == 0
    @test outcome(() -> NativeOps.@native panic("an error before the fork")::Bool) == 2
    synchronize()
    @test forked(product_is_right) == 0
    @test forked(callback_is_right) == 0

    gate = Base.Event()
    y = Callback((_...) -> wait(gate))(x)
    @test forked(product_is_right) == 2
    notify(gate)
    @test product_is_right() && iszero(Array(y))
end

# These calls do not end unless the bell is heard.
const napper = Callback((_, x, y) -> (sleep(0.001); y .= x))
naps_are_right() = all(_ -> Array(napper(napper(x))) == ones(200, 200), 1:10)

@testset "a child and its parent do not take each other's wake-ups" begin
    ring() = @ccall uv_async_send(NativeOps.BRIDGE.bell.handle::Ptr{Cvoid})::Cint
    @test outcome(naps_are_right) == 0
    for meanwhile in (() -> Libc.systemsleep(0.001), () -> sleep(0.01), naps_are_right)
        synchronize()
        ring()
        @test forked(naps_are_right, meanwhile) == 0
        naps = @async naps_are_right()
        @test timedwait(() -> istaskdone(naps), 120.0) == :ok && fetch(naps)
    end
end

@testset "a fork just after a worker has woken the parent" begin
    large = NativeOps.ones(600, 600)
    @test all(_ -> (wait(large * large); forked(naps_are_right) == 0), 1:60)
end
