# What a user could notice of a plan's packed weights and fused steps. src/graph/passes tests the passes.

const W, X = randn(Float32, 16, 8), randn(Float32, 8, 5)
const NET = Variable(:w) * Variable(:x)

# Doubles its weights and runs the graph, twice.
struct Doubling <: NativeOp
    w::NDArray{Float32, 2}
end

NativeOps.uses_ndarrays(::Doubling) = true
NativeOps.infer_shape(::Doubling, shapes) = (shapes, [(16, 5)])

function NativeOps.forward(op::Doubling, (x,), (y,))
    w = copy(op.w)
    for _ in 1:2
        w .*= 2
        y .= NET((; w); x)
    end
end

struct Scaling{A} <: NativeOp
    factor::A
end

NativeOps.forward(op::Scaling, (x,), (y,)) = y .= op.factor[1] .* x

@testset "a run sees every kind of write to its weights" begin
    params = (; w = NDArray(W))
    writes = [
        p -> nothing,
        p -> p.w .+= 1,
        p -> p.w[3, 2] = 7,
        p -> view(p.w, :, 4) .= 0,
        p -> copyto!(p.w, W),
        p -> update!(Adam(), p, (; w = copy(p.w))),
    ]
    # Nothing waits in between.
    runs = map(writes) do write
        write(params)
        return NET(params; x = X), copy(params.w)
    end
    @test all(((y, w),) -> Array(y) ≈ Array(w) * X, runs)
    @test Array(Doubling(NDArray(W))(NDArray(X))) ≈ 4W * X
end

@testset "the packed copy is freed with the weights" begin
    live() = (synchronize(); GC.gc(); GC.gc(); synchronize(); memory_stats().live)
    @noinline function run_once()
        w = NativeOps.ones(1024, 1024)
        wait(NET((; w); x = ones(Float32, 1024, 4)))
        return GC.@preserve w live()
    end
    before = live()
    @test run_once() - before > 7 << 20
    @test live() - before < 1 << 20
end

@testset "an operator's field has a gradient through frozen weights" begin
    (slope,) = gradient(NDArray(Float32[3])) do factor
        net = Variable(:w) * Scaling(factor)(Variable(:x))
        return sum(net((; w = W); x = X))
    end
    @test Array(slope) ≈ [sum(W * X)] atol = 1.0e-3
end
