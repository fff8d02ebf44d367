# A quick operator on small arrays runs at its call. Each test has the result of a queued call.

struct Quick{F} <: NativeOp
    f::F
end

const RUNS = Ref(0)

# It does what its function does only for a negative input, so the others make it known as quick.
function NativeOps.forward(op::Quick, ctx, (x,), (y,))
    RUNS[] += 1
    x[1] < 0 ? op.f(ctx, x, y) : y[1] = x[1] + 1
    return nothing
end

const plain, special = NDArray([1.0, 2.0]), NDArray([-1.0, 2.0])

# An operator whose next call on a ready array is an errand.
function quick(f)
    op = Quick(f)
    for _ in 1:1000
        before = RUNS[]
        y = op(plain)
        is_done = RUNS[] > before
        wait(y)
        is_done && NativeOps.pace_of(typeof(op)).slow_runs == 0 && return op
    end
    return error("it never ran at its call")
end

# The result of `f` as an errand, which must start it once.
function errand(f)
    op = quick(f)
    before = RUNS[]
    y = op(special)
    @test RUNS[] == before + 1
    return y
end

@testset "it gives the result of a queued call" begin
    y = errand((_, x, y) -> y[2] = 3x[2])
    @test isempty(NativeOps.pending()) && Array(y) == [0, 6]
    op = quick((_, x, y) -> y .= x)
    changed = copy(plain)
    changed .= FunctionOp(x -> (sleep(0.01); 5x))(plain)
    @test Array(op(changed)) == [6, 0]
    @test Array(op(view(NDArray([-1.0 7; 8 9]), 1, :))) == [-1, 7]
    @test_throws OperatorError Array(op(sqrt.(special)))
    @test Array(gradient(x -> sum(op(x)), special)[1]) == [1, 1]
    @test Array(with_training(() -> errand((ctx, _, y) -> y[1] = ctx.is_train), true)) ==
        [1, 0]
end

@testset "random numbers do not depend on the route" begin
    draw(ctx, _, y) = y .= (rand(ctx.rng), NativeOps.rand(1)[1])
    op = quick(draw)
    draws(x) = (NativeOps.seed!(3); y = op(x); (Array(y), Array(NativeOps.rand(2))))
    @test draws(special) == draws(view(NDArray([-1.0 0; 2 0]'), :, 1))
end

@testset "the call returns when its callback waits" begin
    gate = Base.Event()
    x, op = copy(special), quick((_, x, y) -> (y[1] = 4; wait(gate); y[2] = x[2]))
    wait(x)
    before = RUNS[]
    y = op(x)
    later = y .+ 1
    x .= 0
    @test any(call -> startswith(call.op, "Quick"), NativeOps.pending())
    notify(gate)
    synchronize()
    @test RUNS[] == before + 1 && Array(later) == [5, 3] && Array(x) == [0, 0]
end

@testset "its callback may use the engine" begin
    @test Array(errand((_, x, y) -> y .= Array(NDArray(x) .* 2))) == [-2, 4]
    in_task(_, x, y) = y .= fetch(Threads.@spawn Array(NDArray(x) .* 3))
    @test Array(errand(in_task)) == [-3, 6]
    @test_throws "from outside" Array(errand((_, _, y) -> y .= Array(plain)))
    @test_throws DomainError throw(
        try
            wait(errand((_, x, _) -> (sqrt.(NDArray(x)); nothing)))
        catch e
            e.cause
        end,
    )
end

@testset "an error belongs to the result" begin
    y = errand((_, _, _) -> throw(KeyError(1)))
    @test_throws "KeyError" synchronize()
    @test_throws OperatorError Array(y .+ 1)
    @test_throws "half written" recover!(y)
    @test_throws "read-only" Array(errand((_, x, _) -> x[1] = 0))
    @test Array(special) == [-1, 2]
end

const KEPT = Any[]

@testset "its views outlive it as any others do" begin
    free!(errand((_, x, y) -> (y .= 2x; push!(KEPT, y); nothing)))
    GC.gc()
    @test KEPT[1] == [-2, 4]
    @test_throws "has returned" KEPT[1][1] = 0
end

@testset "a slow operator goes back to the queue" begin
    op = quick((_, _, y) -> (Libc.systemsleep(0.001); y[1] = 1))
    foreach(_ -> wait(op(special)), 1:2)
    before = RUNS[]
    y = op(special)
    @test RUNS[] == before
    @test Array(y) == [1, 0]
end
