# Functions with no kernel give Base's answer, and never go element by element through the engine.

using LinearAlgebra, Random, SparseArrays, Statistics

include("../support/errors.jl")
include("../support/table.jl")

const N = 24
const MARK = NativeOps.zeros(1)

# Julia 1.10 would read through a constant pointer once, as it compiles.
const COUNTER = Ref(Ptr{UInt64}(NativeOps.@native write_counter()::Int))

# The engine numbers its tasks, reads included, and the counter shows that of the last write.
tasks_so_far() = (fill!(MARK, 0); NativeOps.load_counter(COUNTER[]))

# `f()` and the number of tasks that it took. A garbage collection would drop the mirrors.
function counted(@nospecialize(f))
    GC.enable(false)
    try
        before = tasks_so_far()
        result = f()
        return result, Int(tasks_so_far() - before - 1)
    finally
        GC.enable(true)
    end
end

numbers(@nospecialize(x)) = x isa Union{Tuple, Factorization} ?
    reduce(vcat, Any[numbers(part) for part in x]) :
    convert(Vector{ComplexF64}, x isa AbstractArray ? vec(Array(x)) : [x])

# The calls of `table` that give another answer on the engine, or take a task for each row or more.
function faults(table::Vector{Any})
    rng = Xoshiro(1)
    b, v = rand(rng, N, N), rand(rng, N)
    a, found = b * b' + N * I, String[]
    for (label, f) in table
        arrays = (NDArray(a), NDArray(b), NDArray(v))
        try
            ours, tasks = counted(() -> f(arrays...))
            numbers(ours) ≈ numbers(f(copy(a), copy(b), copy(v))) ||
                push!(found, "$label is wrong")
            tasks < 2N || push!(found, "$label takes $tasks tasks")
        catch e
            push!(found, "$label throws $(first(sprint(showerror, e), 200))")
        end
    end
    return found
end

const PLAIN, SPARSE = rand(Xoshiro(2), N, N), sprand(Xoshiro(3), N, N, 0.3) + N * I

@testset "Base" begin
    @test faults(
        @table (A, B, v) begin
            [A B; B A]
            [PLAIN A; A A]
            [A B;;; B A]
            kron(v, v)
            rotl90(B)
            accumulate(+, B; dims = 1)
            findmax(abs, v)[1]
            findfirst(>(2), B) === nothing
            partialsort(v, 2:3)
            setdiff(vec(B), v)
            hash(B) % 1000
            sum(B[i, j] for i in 1:N, j in 1:N)
            sum!(v, B)
            cumsum!(A, B; dims = 2)
            permutedims!(A, B, (2, 1))
            permute!(vec(B), N^2:-1:1)
            cos(B)
            B / A
            mean(view(B, :, [3, 1]); dims = 2)
            view(B, :, [3, 1]) * PLAIN[1:2, :]
            view(A, :, collect(1:N)) .= 2 .* PLAIN
            copy(PermutedDimsArray(B, (2, 1)))
            copyto!(A, Symmetric(PLAIN))
            shuffle!(Xoshiro(1), vec(B))
        end
    ) ==
        []
end

@testset "LinearAlgebra" begin
    @test faults(
        @table (A, B, v) begin
            triu(B)
            A + 2I
            eigen(Symmetric(A)).values
            eigvals(Hermitian(A, :L))
            eigvals(A, A + A)
            cholesky(Symmetric(A)).U
            cholesky!(Symmetric(A)).U
            cholesky(A) \ B
            qr(B).Q * A
            qr(B, ColumnNorm()) \ v
            (lu!(B); B)
            svdvals(UpperTriangular(B))
            inv(Symmetric(A))
            inv(UpperTriangular(A))
            logdet(Symmetric(A))
            exp(Symmetric(B))
            opnorm(B)
            Symmetric(B) * v
            Symmetric(B) * PLAIN
            Symmetric(PLAIN) * B
            B * LowerTriangular(A)
            UpperTriangular(PLAIN) * B
            UpperTriangular(A) \ B
            LowerTriangular(A)' \ PLAIN
            B / UpperTriangular(A)
            Symmetric(A) \ B
            Diagonal(v) \ B
            Diagonal(v) * PLAIN
            inv(Diagonal(vec(B)))[2, 2]
            SymTridiagonal(v, v[2:end]) * B
            Symmetric(B) .+ A
            Symmetric(view(B, N:-1:1, collect(1:N))) * v
            sum(Symmetric(B))
            dot(v, B, v)
            diagm(v)
            mul!(A, PLAIN, PLAIN')
            rmul!(B, 2)
            axpy!(2, A, B)
            transpose!(A, B)
        end
    ) ==
        []
end

@testset "writing through a wrapper" begin
    @test faults(
        @table (A, B, v) begin
            (rmul!(UpperTriangular(A), 2); A)
            (ldiv!(2, LowerTriangular(A)); A)
            (rmul!(view(A, :, collect(N:-1:2)), 2); A)
            (rmul!(vec(A)', 2); A)
            (lmul!(UpperTriangular(B), UpperTriangular(A)); A)
            (ldiv!(UpperTriangular(A), view(B, :, collect(N:-1:2))); B)
            (transpose!(UpperTriangular(B)); B)
            (mul!(UpperTriangular(A), UpperTriangular(B), 2); A)
            (axpy!(2, UpperTriangular(B), UpperTriangular(A)); A)
            (fill!(UpperTriangular(A), 0); A)
            (fill!(Symmetric(A, :L), 1); A)
            (copyto!(PermutedDimsArray(A, (2, 1)), B); A)
            (map!(abs2, PermutedDimsArray(A, (2, 1)), PLAIN); A)
            (PermutedDimsArray(A, (2, 1))[2:N, :] = PLAIN[2:N, :]; A)
            (view(A, :, collect(N:-1:1))[:, 2:N] = B[:, 2:N]; A)
            (UpperTriangular(A) .*= 2; A)
            (Diagonal(vec(A)) .*= 2; A)
            (PermutedDimsArray(A, (2, 1)) .= B .+ v; A)
        end
    ) ==
        []
    for write! in (u -> fill!(u, 0), u -> u .= UpperTriangular(ones(2, 2)))
        loss(x) = (y = 3x; write!(UpperTriangular(y)); sum(y))
        @test only(gradient(loss, NativeOps.zeros(2, 2))) == [0 0; 3 0]
    end
end

@testset "what is made like a wrapper can hold a differentiated array" begin
    a, b = [1.0 2; 3 4], [5.0 6; 7 8]
    for (_, f) in @table (A, B) begin
            [Symmetric(A) B]
            [UpperTriangular(A); B]
            [Symmetric(A) B; A A]
            [PermutedDimsArray(A, (2, 1));;; B]
            cat(Symmetric(A), B; dims = 3)
            stack([Symmetric(A), B])
            reduce(hcat, [Symmetric(A), B])
            similar(Symmetric(A), 2, 2) .= B
        end
        y, back = pullback(B -> f(NDArray(a), B), NDArray(b))
        @test y == f(a, b) && only(back(y)) == b
    end
    @test [Symmetric(NDArray(a)) b] isa NDArray
end

@testset "Statistics and SparseArrays" begin
    @test faults(
        @table (A, B, v) begin
            cov(B, v)
            cor(PLAIN, B)
            median(B; dims = 1)
            quantile(vec(B), [0.1, 0.5])
            varm(vec(B), 0.5)
            SPARSE * B
            B * SPARSE'
            SPARSE * v
            SPARSE \ B
            SPARSE + B
            kron(SPARSE, v)
            copyto!(A, SPARSE)
            (v isa NDArray ? SparseNDArray(SPARSE) : SPARSE) * B
            sum(v isa NDArray ? SparseNDArray(SPARSE) : SPARSE; dims = 1)
        end
    ) ==
        []
end

@testset "a mirror is never stale" begin
    x = NDArray(collect(1.0:100))
    scan() = sum(x[i] for i in 1:100)
    @test scan() == 5050
    view(x, 1:2) .= 0
    @test scan() == 5047
    @test only(gradient(y -> scan() * sum(y), NDArray([1.0]))) == [5047]
    x .= sqrt.(.-x)
    @test_throws OperatorError x[1]
    recover!(x)
    fill!(x, 1)
    @test scan() == 100
    free!(x)
    @test_throws "free!" x[1]
end

@testset "the error names the function that would lose a gradient" begin
    a = NDArray([2.0 1; 1 2])
    for (name, f) in (
            "opnorm" => x -> opnorm(x) * sum(x),
            "sqrt" => sqrt,
            "unique" => x -> first(unique(x)) * sum(x),
            "getindex" => x -> x[1][] * sum(x),
            "eigvals" => x -> eigvals(Symmetric(x))[1] * sum(x),
            "Array" => x -> sum(NDArray(Array(x))),
        )
        @test says(caught(() -> pullback(f, a)), ArgumentError, "`$name` cannot read")
    end
end

@testset "no ambiguous methods" begin
    extension = Base.get_extension(NativeOps, :NativeOpsSparseArraysExt)
    @test detect_ambiguities(NativeOps, extension) == []
end
