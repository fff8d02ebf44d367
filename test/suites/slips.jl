# An operator author's slips are caught, and correct operators are left in peace.

using LinearAlgebra
using Logging: Warn
using Random: Xoshiro, rand!, randn!

include("../support/callback.jl")
include("../support/errors.jl")

const x = NDArray([1.0, 2.0, 3.0])

# The warnings of running `f` three times.
function warnings(f)
    logs, _ = Test.collect_test_logs(; min_level = Warn) do
        foreach(_ -> (f(); synchronize()), 1:3)
    end
    return [string(log.message) for log in logs]
end

function warns_once(f, words...)
    texts = warnings(f)
    length(texts) == 1 && all(word -> occursin(word, texts[1]), words) && return true
    println("unexpected: ", texts)
    return false
end

# Removes the `forward` of `op`, as an editor does before it defines the new version.
function forget_forward(op)
    return Base.delete_method(only(methods(NativeOps.forward, (typeof(op), Any, Any))))
end

struct Unary{Name} <: NativeOp end

NativeOps.forward(::Unary{:assigns}, (x,), (y,)) = y = sum(x)
NativeOps.forward(::Unary{:adds}, (x,), (y,)) = (y += x; nothing)
NativeOps.forward(::Unary{:goes_on}, (x,), (y,)) = (y = exp.(x); y ./= sum(y); nothing)
NativeOps.forward(::Unary{:indexes}, in_data, out_data) = (
    y = out_data[1];
    y = 2 * in_data[1]
)
NativeOps.forward(::Unary{:returns}, in_data, out_data) = sum(in_data[1])
NativeOps.forward(::Unary{:delegates}, (x,), (y,)) = incremented(y, x)
incremented(y, x) = x .+ 1

NativeOps.forward(::Unary{:zeros}, (x,), (y,)) = (y .= 0; sum(x))
NativeOps.forward(::Unary{:edited}, (x,), (y,)) = y .= 0
NativeOps.forward(::Unary{:reshapes}, (x,), (y,)) = (
    y = reshape(y, 1, :);
    y .= 0 .* x';
    nothing
)
NativeOps.forward(::Unary{:captures}, (x,), (y,)) = foreach(
    i -> x[i] < 0 && (y[i] = 1),
    1:3,
)
NativeOps.forward(::Unary{:all}, _, out_data) = (fill!.(out_data, 0); nothing)
NativeOps.forward(::Unary{:unnamed}, (x,), (_,)) = sum(x)

function NativeOps.forward(::Unary{:loops}, (x,), (y,))
    target = similar(x)
    for _ in 1:2
        target .= 0
        target = y
    end
    return nothing
end

function NativeOps.forward(::Unary{:catches}, (x,), (y,))
    target = nothing
    try
        target = y
        error()
    catch
        target .= 0
    end
    return nothing
end

struct Product{Name} <: NativeOp end

NativeOps.list_arguments(::Product) = ["a", "b"]
NativeOps.forward(::Product, (a, b), (y,)) = y .= a .* b
NativeOps.backward(::Product{:assigns}, (dy,), (a, b), _, (da, db)) = (
    da = dy .* b;
    db .= dy .* a
)
NativeOps.backward(::Product{:forgets}, (dy,), (a, b), _, (da, db)) = da .= dy .* b
NativeOps.backward(::Product{:unnamed}, (dy,), (a, b), _, (da, _)) = da .= dy .* b
NativeOps.backward(::Product{:label}, (dy,), (a, b), _, in_grad) = in_grad[1] .= dy .* b
NativeOps.backward(::Product{:stops}, out_grad, in_data, out_data, in_grad) = nothing

mutable struct Rectifier <: NativeOp
    blocked::Any
end

NativeOps.forward(op::Rectifier, (x,), (y,)) = (y .= max.(x, 0); op.blocked = x .< 0)

@testset "a result that is never written" begin
    for name in (:assigns, :adds, :goes_on, :indexes)
        @test warns_once(
            () -> Unary{name}()(x),
            "Unary",
            "slips.jl",
            "out_data[1]",
            "`y .= ",
        )
    end
    @test warns_once(() -> Unary{:returns}()(x), "`out_data[1] .= ")
    @test warns_once(() -> Unary{:delegates}()(x), "returned an array")
    for name in (:zeros, :reshapes, :captures, :all, :unnamed, :loops, :catches)
        @test warnings(() -> Unary{name}()(x)) == []
    end
    @test warnings(() -> Rectifier(nothing)(-x)) == []
    @test warnings(() -> Unary{:edited}()(x)) == []
    forget_forward(Unary{:edited}())
    @eval NativeOps.forward(::Unary{:edited}, (x,), (y,)) = y = 0
    @test warns_once(() -> Unary{:edited}()(x), "out_data[1]")

    both(name) = () -> pullback(Product{name}(), x, copy(x))[2]()
    @test warns_once(both(:assigns), "backward of Product", "in_grad[1]", "`da .= ")
    @test warnings(() -> gradient(a -> sum(Product{:forgets}()(a, x)), x)) == []
    @test warns_once(both(:forgets), "in_grad[2]", "`db .= ")
    for name in (:unnamed, :label, :stops)
        @test warnings(both(name)) == []
    end
end

@testset "library routines refuse a read-only view" begin
    values = [4.0 1.0 0.0; 1.0 3.0 1.0; 0.0 1.0 2.0]
    for T in (Float64, Float32)
        A, a, kept = Matrix{T}(values), NDArray{T}(values), Ref{Any}()
        wait(Callback((_, x, _) -> kept[] = x)(a))
        v = kept[]
        column, two = view(v, :, 1), T(2)
        for write in Any[
                () -> cholesky!(Symmetric(v)),
                () -> mul!(v, A, A),
                () -> mul!(column, A, A[:, 1]),
                () -> rmul!(v, two),
                () -> BLAS.scal!(two, v),
                () -> BLAS.axpy!(two, A, v),
                () -> ldiv!(lu(A), column),
                () -> lu!(view(v, 1:2, 1:2)),
                () -> LAPACK.gesv!(v, v),
                () -> read!(IOBuffer(zeros(UInt8, 100)), v),
            ]
            @test says(caught(write), ArgumentError, "read-only")
        end
        @test v * v ≈ A * A && UpperTriangular(v) \ column ≈ UpperTriangular(A) \ A[:, 1]
        @test Array(a) == A
        T === Float64 || continue
        for write in Any[
                () -> qr!(v),
                () -> svd!(v),
                () -> eigen!(Symmetric(v)),
                () -> bunchkaufman!(Symmetric(v)),
                () -> lmul!(UpperTriangular(A), v),
                () -> axpby!(2.0, A, 2.0, v),
                () -> BLAS.ger!(2.0, column, column, v),
                () -> LAPACK.gtsv!(ones(2), column, ones(2), v),
                () -> LAPACK.gtsv!(view(ones(2), :), fill(4.0, 3), ones(2), v),
                () -> BLAS.scal!(2.0, reshape(view(v, :, 1:2), 6)),
                () -> BLAS.scal!(2.0f0, reinterpret(Float32, v)),
                () -> read!(IOBuffer(zeros(UInt8, 100)), column),
                () -> reinterpret(UInt8, v)[1] = 1,
                () -> sort!(column),
                () -> copyto!(v, A),
                () -> rand!(Xoshiro(1), v),
                () -> randn!(Xoshiro(1), v),
            ]
            @test says(caught(write), ArgumentError, "read-only")
        end
        for read in Any[
                v -> v * v[:, 1],
                v -> cholesky(Symmetric(v)).U,
                v -> Cholesky(v, 'U', 0) \ A,
                v -> cond(UpperTriangular(v), 1),
                v -> eigvals(Symmetric(v)),
                v -> BLAS.axpy!(2.0, v, copy(A)),
                inv,
            ]
            @test read(v) ≈ read(A)
        end
        @test Array(a) == A && v isa StridedMatrix
        gemm = which(BLAS.gemm!, typeof(('N', 'N', 1.0, v, v, 0.0, A)))
        @test gemm.module === BLAS
    end
end

mutable struct Square{Name} <: NativeOp
    kept::Any
    calls::Int
    scale::Float64
end

Square{Name}() where {Name} = Square{Name}(nothing, 0, 2)

function NativeOps.forward(op::Square, ctx, (x,), (y,))
    op.calls += 1
    op.kept = ctx.saved = copy(x)
    return y .= x.^2
end

slope(op::Square) = 2 .* op.kept
NativeOps.backward(op::Square{:field}, (dy,), _, _, (dx,)) = dx .= 2 .* op.kept .* dy
NativeOps.backward(op::Square{:helper}, (dy,), _, _, (dx,)) = dx .= slope(op) .* dy

function NativeOps.backward(op::Square{:saved}, ctx, (dy,), _, _, (dx,))
    op.calls += 1
    return dx .= op.scale .* ctx.saved .* dy
end

@testset "a field that another call replaced" begin
    twice(op) = gradient(x -> sum(op(op(x))), NDArray([2.0]))[1]
    for op in (Square{:field}(), Square{:helper}())
        @test warnings(() -> gradient(x -> sum(op(x)), x)) == []
        @test warns_once(() -> twice(op), "`kept`", "Square", "ctx.saved")
    end
    op = Square{:saved}()
    @test warnings(() -> @test Array(twice(op)) == [32]) == []
    back = pullback(op, x)[2]
    op.scale = 4
    @test warnings(back) == []
end

struct Misfit{Name} <: NativeOp end

NativeOps.forward(::Misfit{:typed}, x::AbstractArray, y::AbstractArray) = y .= x
NativeOps.forward(::Misfit{:untyped}, x, y) = y .= 2 .* x
NativeOps.forward(::Misfit{:sized}, x, y) = foreach(i -> y[i] = x[i], 1:size(x, 1))
NativeOps.forward(::Misfit{:stores}, in_data, out_data) = out_data[1] = in_data[1]
NativeOps.forward(::Misfit{:short}, x) = x
NativeOps.forward(::Misfit{:narrow}, (x,)::Tuple{Vector}, (y,)) = y .= x
NativeOps.forward(::Misfit{:throws}, (x,), (y,)) = y .= sqrt(x)

struct Short{Name} <: NativeOp end

NativeOps.forward(::Short, (x,), (y,)) = y .= x
NativeOps.backward(::Short{:plain}, (dy,), (x,), (dx,)) = dx .= dy
NativeOps.backward(::Short{:uses}, ctx, (dy,), (x,), (dx,)) = dx .= dy .* ctx.saved
NativeOps.backward(::Short{:ignores}, ctx, (dy,), (x,), (dx,)) = dx .= dy

@testset "errors name the cause" begin
    refusal(name) = caught(() -> Misfit{name}()(x))
    @test says(refusal(:typed), ArgumentError, "slips.jl", "takes arrays", "(x,), (y,)")
    @test says(refusal(:short), ArgumentError, "takes 1 argument after", "must take 2")
    @test says(refusal(:narrow), ArgumentError, "leave the tuples untyped")
    for name in (:untyped, :sized, :stores)
        e = failure(Misfit{name}()(x))
        @test e.cause isa MethodError && says(e, OperatorError, "are tuples of arrays")
    end
    @test !occursin("hint:", sprint(showerror, failure(Misfit{:throws}()(x))))

    back(name) = pullback(Short{name}(), x)[2]
    @test says(
        caught(back(:plain)),
        ArgumentError,
        "Short",
        "takes 3 arguments",
        "must take 4",
    )
    @test Array(back(:none)()[1]) == ones(size(x))
    @test says(failure(back(:uses)()[1]), OperatorError, "one argument too few")
    @test warns_once(() -> back(:ignores)(), "one argument too few")
end

struct Journal{Name} <: NativeOp
    entries::Vector{Any}
end

NativeOps.forward(op::Journal{:adds}, (x,), (y,)) = (
    push!(op.entries, x[1]);
    y .= length(op.entries)
)
NativeOps.forward(op::Journal{:takes}, _, (y,)) = y .= Array(push!(op.entries, 0)[50])
NativeOps.forward(op::Journal{:records}, (x,), (y,)) = (record!(op, x[1]); y .= x)
NativeOps.forward(op::Journal{:fetches}, _, (y,)) = y .= Array(record!(op, 0)[50])
record!(op::Journal, entry) = push!(op.entries, entry)

@testset "a growing field is searched only if a callback can take from it" begin
    entries() = Any[i == 50 ? x : Dict{Symbol, Any}(:step => i) for i in 1:100]
    log = entries()
    closure = FunctionOp(x -> (push!(log, x[1]); x))
    for op in (Journal{:adds}(entries()), Journal{:records}(entries()), closure)
        wait(op(x))
        @test NativeOps.held_arrays(op) !== nothing &&
            NativeOps.reachable_arrays(op) === nothing
    end
    @test Array(Journal{:takes}(entries())(x)) == [1, 2, 3]
    @test Array(Journal{:fetches}(entries())(x)) == [1, 2, 3]
    @test Array(FunctionOp(_ -> Array(log[50]))(x)) == [1, 2, 3]
    whole = () -> log
    @test Array(FunctionOp(_ -> Array(whole()[50]))(x)) == [1, 2, 3]
    forget_forward(Journal{:adds}([]))
    @eval NativeOps.forward(op::Journal{:adds}, _, (y,)) = y .= Array(op.entries[50])
    @test Array(Journal{:adds}(entries())(x)) == [1, 2, 3]
end
