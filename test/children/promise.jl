# The cases that hang, crash or lose an error in other engines. `suites/promise.jl` runs this file
# under several settings.

using NativeOps, Test

include("../support/callback.jl")
include("../support/errors.jl")
include("../support/programs.jl")

const NAIVE = get(ENV, "NATIVEOPS_ENGINE", "") == "naive"
const x = NDArray([1.0, 2.0])

os_threads() = length(readdir("/proc/self/task"))

mutable struct Oops <: Exception end

@noinline throw_from_here(e) = throw(e)
thrower(e) = Callback((_...) -> throw_from_here(e))
delayed(x) = Callback((_, x, y) -> (sleep(0.05); y .= x))(x)

struct Nested <: NativeOp
    depth::Int
    threads::Base.RefValue{Int}
end

function NativeOps.forward(op::Nested, (x,), (y,))
    op.depth == 0 && return (op.threads[] = os_threads(); y .= x)
    return y .= Array(Nested(op.depth - 1, op.threads)(x)) .+ 1
end

struct Split <: NativeOp end
NativeOps.uses_ndarrays(::Split) = true
NativeOps.list_outputs(::Split) = ["double", "triple"]
NativeOps.forward(::Split, (x,), (a, b)) = (
    a .= 2 .* Array(x);
    b .= Array(a) .+ Array(x);
    nothing
)
NativeOps.backward(::Split, (da, db), _, _, (dx,)) = dx .= 2 .* Array(da) .+ 3 .* Array(db)

mutable struct Factorial <: NativeOp
    calls::Int
end

function NativeOps.forward(op::Factorial, (n,), (y,))
    op.calls += 1
    return y .= n[1] <= 1 ? 1 : n .* Array(op(n .- 1))
end

struct Halfway <: NativeOp end
NativeOps.list_auxiliary_states(::Halfway) = ["state"]
NativeOps.forward(::Halfway, ctx, _, _) = (ctx.aux[1][1] = 0; throw(Oops()))

struct Where{S} <: NativeOp end
NativeOps.threadsafe(::Where{S}) where {S} = S
NativeOps.forward(::Where, _, (y,)) = (Libc.systemsleep(0.02); y .= Threads.threadid())

# An array that no operator's fields lead to.
const OUTSIDE = NDArray([1.0, 2.0])

@testset "the promise" begin
    @testset "nesting" begin
        threads = Ref(0)
        wait(Nested(1, threads)(x))
        before = threads[]
        @test Array(Nested(10_000, threads)(x)) == [10_001, 10_002]
        @test threads[] == before
        endless = failure(Nested(-1, threads)(x))
        @test says(endless, OperatorError, "nested more than 16384 deep", "(16384 levels)")
    end

    @testset "a thousand operators wait at once" begin
        arrived, everyone = Ref(0), Base.Event()
        op = Callback() do _, x, y
            (arrived[] += 1) == 1000 && notify(everyone)
            NAIVE || wait(everyone)
            y .= Array(increment(x))
        end
        ys = [op([i, 0.0]) for i in 1:1000]
        @test Array.(ys) == [[i + 1, 1] for i in 1:1000]
    end

    @testset "several outputs with blocking reads" begin
        ys, back = pullback(Split(), x)
        @test Array.(ys) == ([2, 4], [3, 6])
        @test Array(back()[1]) == [5, 5]
        @test Array(back((nothing, 1))[1]) == [3, 3]
    end

    @testset "a throw keeps its object and backtrace" begin
        oops = Oops()
        in_backward = Callback((_...) -> nothing, (_...) -> throw_from_here(oops))
        for (y, phase, chain) in [
                (thrower(oops)(x), :forward, ""),
                (pullback(in_backward, x)[2]()[1], :backward, ""),
                (
                    FunctionOp(x -> Array(thrower(oops)(x)))(x),
                    :forward,
                    "inside forward of FunctionOp",
                ),
            ]
            e = failure(y)
            @test e.cause === oops && e.phase == phase && e.op == "Callback"
            @test says(e, OperatorError, "throw_from_here", chain)
            @test failure(y).cause ===
                failure(y .+ 1).cause ===
                caught(() -> Array(y)).cause ===
                oops
        end
        @test failure(thrower(42)(x)).cause === 42
        @test synchronize() === nothing
    end

    @testset "naive mode names the line that queued a failed call" begin
        inner = Callback((_, x, _) -> wait(thrower(Oops())(x)))
        nested = (inner(x), @__LINE__() - 1)
        thrown = (thrower(Oops())(x), @__LINE__)
        builtin = (sqrt.(-x) .+ 1, @__LINE__)
        for (y, line) in (nested, thrown, builtin)
            lines = split(sprint(showerror, failure(y)), '\n')
            queued = filter(startswith("  queued by "), lines)
            if NAIVE
                @test endswith(first(queued), "promise.jl:$line")
            else
                @test isempty(queued) && occursin("NATIVEOPS_ENGINE=naive", last(lines))
            end
        end
    end

    @testset "a built-in fails inside a callback" begin
        bad() = sqrt.(NDArray([-1.0, 1.0]))
        for body in (
                (_...) -> wait(bad()),
                (_...) -> bad(),
                (_...) -> (bad(); synchronize()),
            )
            @test failure(Callback(body)(x)).cause isa DomainError
        end
        for read in (() -> wait(bad()), () -> (bad(); synchronize()))
            @test Array(Callback((_, x, y) -> (caught(read); y .= x))(x)) == [1, 2]
        end
        hides = Callback{true}((_, _, y) -> (y .= bad(); caught(() -> wait(y))))
        @test failure(hides(x)).cause isa DomainError
        @test synchronize() === nothing
    end

    @testset "a failure spoils only what depends on it" begin
        oops, ran = Oops(), Ref(false)
        @test failure(Callback((_...) -> ran[] = true)(thrower(oops)(x))).cause === oops
        @test !ran[]
        ys = [(i == 25 ? thrower(oops) : increment)(x) for i in 1:50]
        @test all(i -> i == 25 || Array(ys[i]) == [2, 3], 1:50)
        @test caught(synchronize).cause === oops
        @test synchronize() === nothing && isempty(NativeOps.pending())
        ys[25] .= x
        @test Array(ys[25]) == [1, 2]
    end

    @testset "one bad batch does not cost the weights" begin
        oops, w = Oops(), NDArray([1.0, 2.0])
        (g,) = gradient(w -> sum(thrower(oops)(w)), w)
        w .-= 0.1 .* g
        @test failure(w).cause === oops
        @test Array(recover!((; w)).w) == [1, 2]
        @test says(caught(() -> recover!(g)), ArgumentError, "never written")
        @test failure(Halfway()(x, w)).cause === failure(w).cause
        @test says(caught(() -> recover!(w)), ArgumentError, "half written")
    end

    @testset "a gradient reports its result's failure before its seed's" begin
        seed = Step{false, false}(0, 1, 0)(x)
        (dx,) = pullback(Step{false, false}(0, 2, 0), x)[2](seed)
        @test caught(() -> wait(dx)).cause === Injected(2)
        @test caught(synchronize).cause === Injected(1)
    end

    @testset "sizes from the data" begin
        gate = Base.Event()
        NAIVE && notify(gate)
        y = Padded{false}(1, 0)(Callback((_, x, y) -> (wait(gate); y .= x))(x))
        askers = [Threads.@spawn size(y) for _ in 1:8]
        notify(gate)
        @test all(==((3,)), fetch.(askers)) && Array(y) == [1, 2, 0]
        nested = Callback((_, x, y) -> y .= length(Padded{true}(3, 0)(x)))
        @test Array(nested(delayed(x))) == [5, 5]
        oops = Oops()
        skipped, thrown = Padded{false}(1, 0)(thrower(oops)(x)), Padded{true}(1, 7)(x)
        @test caught(() -> size(skipped)).cause ===
            caught(() -> repr(skipped)).cause ===
            oops
        @test caught(synchronize).cause === caught(() -> thrown .+ 1).cause === Injected(7)
        @test synchronize() === nothing && isempty(NativeOps.pending())
    end

    @testset "outside arrays" begin
        w = NDArray([10.0, 20.0])
        y = Callback((_, x, y) -> y .= x .+ Array(w))(delayed(x))
        w .= y
        @test Array(y) == Array(w) == [11, 22]
        y = Callback((_, _, y) -> y .= Array(OUTSIDE))(delayed(x))
        @test says(failure(y), OperatorError, "pass it in")
        y = Callback((_, _, y) -> y .= fetch(Threads.@spawn Array(OUTSIDE)))(x)
        @test says(failure(y), OperatorError, "pass it in")
    end

    @testset "recursion, tasks and synchronize inside callbacks" begin
        op = Factorial(0)
        @test Array.([op([5.0]), op([3.0])]) == [[120], [6]] && op.calls == 8
        spawns = Callback{true}() do _, x, y
            y .= sum(fetch.([Threads.@spawn Array(increment(x)) for _ in 1:8]))
        end
        @test Array(spawns(x)) == [16, 24]
        gate, finished = Base.Event(), Ref(false)
        NAIVE || Callback((_...) -> wait(gate))(x)
        own = Callback() do _, x, y
            Callback((_...) -> (sleep(0.02); finished[] = true))(x)
            synchronize()
            y .= finished[]
        end
        @test Array(own(x)) == [1, 1]
        notify(gate)
        synchronize()
    end

    @testset "a callback that misbehaves" begin
        @test says(failure(Callback((_, x, _) -> x[1] = 0)(x)), OperatorError, "read-only")
        kept = Ref{Any}()
        y = Callback((_, x, _) -> kept[] = x)(NDArray(fill(7.0, 1000)))
        @test iszero(Array(y))
        GC.gc()
        foreach(_ -> free!(NDArray(ones(1000))), 1:100)
        @test all(==(7), kept[])
        @test iszero(Array(Callback((_...) -> nothing)(NDArray(ones(1000)))))
        if NAIVE
            scribbles = Callback((_, x, _) -> unsafe_store!(pointer(x), 0))
            @test says(failure(scribbles(x)), OperatorError, "through a pointer")
        end
        @test Array(x) == [1, 2]
        a = copy(x)
        back = pullback(increment, a)[2]
        a .+= 1
        @test says(caught(back), ArgumentError, "changed in place")
    end

    @testset "threads" begin
        places(op) = [Array(y)[1] for y in fetch.([Threads.@spawn op(x) for _ in 1:16])]
        @test all(==(1), places(Where{false}()))
        @test Threads.nthreads() == 1 || length(unique(places(Where{true}()))) > 1
        total = NDArray([0.0, 0.0])
        tasks = map(1:32) do i
            Threads.@spawn all(1:50) do _
                total .+= 1
                Array(increment(NDArray([i, 0.0]) .* 2)) == [2i + 1, 1]
            end
        end
        @test all(fetch, tasks)
        @test Array(total) == [1600, 1600]
    end

    @testset "an allocation too large for the machine" begin
        @test_throws OutOfMemoryError NativeOps.zeros(2^44)
        @test memory_stats().pooled == 0
        @test_throws OutOfMemoryError FunctionOp(identity; shape = _ -> (2^44,))(x)
        @test Array(increment(x)) == [2, 3]
    end

    @testset "pending" begin
        gate = Base.Event()
        NAIVE && notify(gate)
        Callback((_...) -> wait(gate))(x) |> increment
        calls = NativeOps.pending()
        if NAIVE
            @test isempty(calls)
        else
            @test [(c.op, c.state) for c in calls] ==
                [("Callback", :running), ("Callback", :queued)]
            @test calls[2].waits_for == [calls[1].id]
        end
        notify(gate)
    end

    @testset "random programs give the serial result" begin
        counts = Counts()
        foreach(seed -> run_program(seed, counts), 1:10)
        @test 0 < counts.failed_reads < counts.reads
        discard_injected()
    end

    @testset "Ctrl-C" begin
        Base.exit_on_sigint(false)
        spin(_) = while true
            GC.safepoint()
        end
        # The signal lands in an idle runner, or in a callback that computes or waits.
        for body in (gate -> (wait(increment([1.0, 2.0])); wait(gate)), spin, wait)
            gate, pid = Base.Event(), getpid()
            op = Callback() do _, _, _
                run(`sh -c "sleep 1; kill -INT $pid"`; wait = false)
                body(gate)
            end
            @test caught(() -> wait(op(x))) isa InterruptException
            notify(gate)
            @test Array(increment(x)) == [2, 3]
            @test synchronize() === nothing
        end
    end
end
