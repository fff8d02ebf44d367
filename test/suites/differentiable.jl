# The manual's table of what is differentiable is true, and so is what it says around the table.

using LinearAlgebra, Random, SparseArrays, Statistics

include("../support/errors.jl")

const P, p = [2.0 1 0; -1 3 1; 0.5 0 2], [0.5, -1.0, 2.0]
const S = sparse([1, 3, 3, 2], [1, 1, 2, 3], [2.0, -1.0, 0.5, 3.0])

# Each call of the table, and whether it has a gradient.
function table()
    text = read(joinpath(pkgdir(NativeOps), "docs", "gradients.md"), String)
    rows = eachmatch(
        r"^\|[^|]*\|(.*)\| (yes|no) \|$"m,
        last(split(text, "## What is differentiable")),
    )
    return [
        String(call[1]) => row[2] == "yes"
        for row in rows
        for call in eachmatch(r"`(.*?)`", row[1])
    ]
end

# One number that depends on every element of a result, and on its place.
total(z::Tuple) = sum(total, z)
total(z::Union{Number, AbstractArray{<:Any, 0}}) = sin(z)

function total(@nospecialize(z::AbstractArray))
    flat = vec(isempty(NativeOps.engine_arrays((z,))) ? Array(z) : NDArray(z))
    return sum(sin.(flat .+ collect(1.0:length(flat))))
end

# The `total` of a call whose arrays are cut from one vector. It is interpreted, to save compiling.
struct Call
    code::Expr
end

function (call::Call)(θ::AbstractVector)
    A, B = reshape(θ[1:9], 3, 3), reshape(θ[10:18], 3, 3)
    names = (; A, B, K = (B .+ B') ./ 8 .+ (P + P'), x = θ[19:21], y = θ[22:24])
    return total(
        @eval let $((:($name = $value) for (name, value) in pairs(names))...)
            $(call.code)
        end
    )
end

# What is wrong with the value of `text` at `θ`, or with its first two derivatives along a direction.
function fault(text::String, θ::Vector{Float64})
    call, v, h = Call(Meta.parse(text)), randn(Xoshiro(2), length(θ)), 1.0e-4
    plain = Call(Meta.parse(replace(text, "SparseNDArray" => "")))
    low, middle, high = (plain(θ + step * v) for step in (-h, 0, h))
    ours = Any[]
    function slope(θ)
        (; val, grad) = withgradient(call, θ)
        return last(push!(ours, val, dot(grad[1], v)))
    end
    e = caught(() -> push!(ours, dot(only(gradient(slope, NDArray(θ))), v)[]))
    e === nothing || return "$text throws $(first(sprint(showerror, e), 400))"
    found = Float64[x[] for x in ours]
    expected = [middle, (high - low) / 2h, (high - 2middle + low) / h^2]
    all(isapprox.(found, expected; rtol = 1.0e-4, atol = 1.0e-5)) && return nothing
    return "$text gives $found, not $expected"
end

faults(calls, θ::Vector{Float64}) = filter(
    !isnothing,
    Any[fault(text, θ) for text in calls]
)

const θ = [
    vec([1.0 2.5 0.3; 3.0 -0.4 0.7; 0.2 0.6 2.0])
    randn(Xoshiro(1), 9)
    [0.8, -1.3, 1.7, 0.4, 1.1, -0.6]
]

@testset "the table" begin
    @test length(table()) > 80
    @test faults([text for (text, has_gradient) in table() if has_gradient], θ) == []
    for (text, has_gradient) in table()
        has_gradient && continue
        call = Call(Meta.parse(text))
        @test call(NDArray(θ))[] ≈ call(θ)
        @test says(caught(() -> gradient(call, NDArray(θ))), ArgumentError, "stop_gradient")
    end
end

@testset "third derivatives" begin
    slope(f) = t -> sum(gradient(f, t)[1])
    third(f) = slope(slope(slope(f)))(NDArray([2.0]))[]
    K = P + P'
    @test third(t -> logdet(cholesky(t[1] * K))) ≈ 3 * 2 / 2^3
    @test third(t -> det(t[1] * K)) ≈ 6det(K)
    @test third(t -> sum((t[1] * K) \ p)) ≈ -6sum(K \ p) / 2^4
    @test third(t -> cumprod(t[1] * p)[3]) ≈ 6prod(p)
end

@testset "zeros and the identity hide no gradient" begin
    special = [vec(Matrix(1.0I, 3, 3)); zeros(9); [0, 2, 0, 1, 0, 3]]
    calls = [
        "cumprod([y; x])",
        "dot(y, A, x)",
        "A \\ y",
        "Symmetric(A) \\ P",
        "inv(A)",
        "det(A)",
        "exp(B)",
        "cholesky(Symmetric(A)).U",
    ]
    @test faults(calls, special) == []
    # LinearAlgebra would take `A` for a `Diagonal`, and skip the zeros of `x`.
    for text in ("A \\ Symmetric(P)", "dot(y, UpperTriangular(P), x)")
        @test caught(() -> gradient(Call(Meta.parse(text)), NDArray(special))) isa
            ArgumentError
    end
    @test only(gradient(x -> x[1] == 0 ? x[2] : x[1], NDArray([0.0, 1.0]))) == [0, 1]
    y, back = pullback(cumprod, NDArray([0, 1.0e200, 1.0e200]))
    @test y == [0, 0, 0] && only(back([1.0, 1.0, 0.0]))[1] == 1.0e200
end

@testset "matrices that cannot be factorised" begin
    cause(f, a) = failure(only(gradient(a -> sum(f(a)), NDArray(a)))).cause
    @test cause(inv, [1.0 2; 2 4]) == SingularException(2)
    @test cause(a -> a \ p, [1.0 2 3; 4 5 6; 7 8 9]) == SingularException(3)
    @test cause(a -> UpperTriangular(a) \ [1, 2], [0.0 1; 1 1]) == SingularException(1)
    @test cause(a -> a \ p, [1.0 2; 2 4; 3 6]) == SingularException(2)
    @test cause(det, [1.0 2; 2 4]) isa SingularException
    @test cause(logdet, [0.0 1; 1 0]) isa DomainError
    @test cause(a -> cholesky(a).U, [1.0 2; 2 1]) == PosDefException(2)
    @test cause(a -> cholesky(a).U, [2.0 1; 0 2]) == PosDefException(-1)
    @test first(pullback(det, NDArray([1.0 2; 2 4]))) == 0
    either(a) = (F = cholesky(a; check = false); issuccess(F) ? logdet(F) : sum(a))
    @test only(gradient(either, NDArray([1.0 2; 2 1]))) == ones(2, 2)
    @test only(gradient(either, NDArray([2.0 0; 0 4]))) ≈ [0.5 0; 0 0.25]
    @test_throws DimensionMismatch gradient(a -> sum(a \ p), NDArray([1.0 2; 3 4]))
    @test_throws DimensionMismatch gradient(det, NDArray([1.0 2 3; 4 5 6]))
end

@testset "a Gaussian process of 150 points in Float32" begin
    t = collect(range(0.0f0, 9.0f0, 150))
    distances, observed = (t .- t').^2, sin.(t)
    function likelihood(θ)
        F = cholesky(Symmetric(θ[1] .* exp.(.-distances ./ θ[2]) + θ[3]^2 * I))
        return (dot(observed, F \ observed) + logdet(F)) / 2
    end
    at = [1.5, 0.7, 0.5]
    (slopes,) = gradient(likelihood, NDArray{Float32}(at))
    expected = [
        (likelihood(at + step) - likelihood(at - step)) / 2.0e-6
        for step in eachcol(1.0e-6I(3))
    ]
    @test slopes isa NDArray{Float32} && isapprox(Array(slopes), expected; rtol = 1.0e-3)
end

@testset "outside a gradient the results keep their types" begin
    A, x = NDArray(P + P'), NDArray(p)
    @test all(
        z -> z isa Float64,
        Any[x[1], first(x), det(A), logdet(Symmetric(A)), dot(x, A, x)],
    )
    @test all(
        z -> z isa Array,
        Any[[1.0; x], Symmetric(A) * p, view(x, [1, 2]) .+ 1, diagm(1 => x)],
    )
    @test A * S isa SparseMatrixCSC && A \ x isa NDArray && A + I isa NDArray
    @test (i -> x[i]).(NDArray(Int[])) isa NDArray{Float64}
    @test cholesky(Symmetric(A)) isa Cholesky{Float64, Matrix{Float64}}
    @test_throws SingularException inv(NDArray([1.0 2; 2 4]))
end
