# Linear algebra under a gradient. `followed.jl` tells when a `queued` method is called.

## The identity and diagonals

identity_matrix(::Type{T}, n::Int) where {T} = Matrix{T}(LinearAlgebra.I, n, n)

function add_to_diagonal(a::AbstractMatrix, λ)
    n = LinearAlgebra.checksquare(a)
    x = on_engine(a, λ)
    return ifelse.((1:n) .== reshape(1:n, 1, n), x .+ λ, x)
end

# What `λ * I` gives for a 0-dimensional `λ`, which a `UniformScaling` cannot hold.
struct Scaling
    λ::NDArray
end

const AnyScaling = Union{Scaling, LinearAlgebra.UniformScaling}

Base.:*(λ::NDScalar, J::AnyScaling) = Scaling(λ * J.λ)
Base.:*(J::AnyScaling, λ::NDScalar) = Scaling(J.λ * λ)
Base.:/(J::AnyScaling, λ::NDScalar) = Scaling(J.λ / λ)
Base.:+(a::AbstractMatrix, J::Scaling) = add_to_diagonal(a, J.λ)
Base.:+(J::Scaling, a::AbstractMatrix) = add_to_diagonal(a, J.λ)
Base.:-(a::AbstractMatrix, J::Scaling) = add_to_diagonal(a, -J.λ)
Base.:-(J::Scaling, a::AbstractMatrix) = add_to_diagonal(-a, J.λ)

queued(::typeof(+), a::AbstractMatrix, J::AnyScaling) = add_to_diagonal(a, J.λ)
queued(::typeof(-), a::AbstractMatrix, J::AnyScaling) = add_to_diagonal(a, -J.λ)
queued(::typeof(-), J::AnyScaling, a::AbstractMatrix) = add_to_diagonal(-a, J.λ)

queued(f::typeof(LinearAlgebra.diagm), v::AbstractVector) = queued(f, 0 => v)

function queued(::typeof(LinearAlgebra.diagm), diagonals::Pair...)
    n = maximum(((k, v),) -> length(v) + abs(k), diagonals)
    T = mapreduce(eltype ∘ last, promote_type, diagonals)
    y = similar(first(engine_arrays(diagonals)), T, n, n)
    for (k, v) in diagonals
        view(vec(y), LinearAlgebra.diagind(n, n, k)[eachindex(v)]) .+= v
    end
    return y
end

function queued(::typeof(LinearAlgebra.hermitianpart), a::AbstractMatrix, uplo::Symbol = :U)
    LinearAlgebra.checksquare(a)
    x = on_engine(a)
    return LinearAlgebra.Hermitian((x .+ x') ./ 2, uplo)
end

## Products

# The rows, columns and values of what a constant sparse matrix stores. It is `nothing` for any other.
triplets(_) = nothing
triplets(x::SparseNDArray{<:Any, 2, :csr}) = is_tracked(x) ? nothing : triplets(Entries(x))

function triplets((; values, indices, offsets)::Entries)
    return indices, [searchsortedlast(offsets, k) for k in eachindex(values)], values
end

function triplets(a::AdjOrTrans)
    entries = triplets(parent(a))
    return entries === nothing ? nothing : (entries[2], entries[1], entries[3])
end

# Adding each term to its row of the result is the gradient of taking those rows.
function sparse_product((rows, columns, values), m::Int, x::NDArray)
    terms = values .* take(x, columns, 1)
    _, add_up = pullback(y -> take(y, rows, 1), similar(terms, m, size(x)[2:end]...))
    return only(add_up(terms))
end

function queued(::typeof(*), a::AbstractVecOrMat, b::AbstractVecOrMat)
    check_product(a, b)
    a isa LinearAlgebra.Diagonal && return on_engine(a.diag, b) .* on_engine(b, a)
    b isa LinearAlgebra.Diagonal &&
        return on_engine(a, b) .* permutedims(on_engine(b.diag, a))
    left = a isa AbstractMatrix ? triplets(a) : nothing
    left === nothing || return sparse_product(left, size(a, 1), on_engine(b))
    x = reshape(on_engine(a, b), size(a, 1), size(a, 2))
    right = b isa AbstractMatrix ? triplets(b') : nothing
    y = right === nothing ?
        multiply(x, on_engine(b, a)) :
        copy(sparse_product(right, size(b, 2), x')')
    return a isa Row && y isa NDMatrix ? Row(y) : y
end

queued(::typeof(LinearAlgebra.dot), a, b) = LinearAlgebra.dot(
    on_engine(a, b),
    on_engine(b, a),
)
queued(::typeof(LinearAlgebra.dot), x, a, y) = LinearAlgebra.dot(x, a * y)

## Solving

# The two as `NDArray`s of one float type.
function as_floats(a::AbstractArray, b::AbstractArray)
    T = float(promote_type(eltype(a), eltype(b)))
    return as_ndarray(T, on_engine(a, b)), as_ndarray(T, on_engine(b, a))
end

# The result is a copy, since the gradient needs the solution and generic code writes over it.
function queued(::typeof(\), a::AbstractMatrix, b::AbstractVecOrMat)
    if size(a, 1) != size(b, 1)
        throw(DimensionMismatch(
            "cannot solve for a matrix of size $(size(a)) and a right side of size $(size(b))",
        ))
    end
    x, y = as_floats(a, b)
    solution = @queue solve(x, reshape(y, size(b, 1), size(b, 2)))::NDMatrix
    return copy(reshape(solution, size(a, 2), size(b)[2:end]...))
end

function queued(::typeof(\), d::LinearAlgebra.Diagonal, b::AbstractVecOrMat)
    check_product(d, b)
    zero_at = findfirst(iszero, on_host(on_engine(d.diag, b)))
    zero_at === nothing || throw(LinearAlgebra.SingularException(zero_at))
    return on_engine(b, d) ./ on_engine(d.diag, b)
end

function queued(f::typeof(\), F::LinearAlgebra.Cholesky, b::AbstractVecOrMat)
    lower, upper = triangles(F)
    return queued(f, upper, queued(f, lower, b))
end

function queued(f::typeof(\), F::LinearAlgebra.LU{<:Any, <:Matrix}, b::AbstractVecOrMat)
    check_product(F.factors, b)
    return queued(f, F.U, queued(f, F.L, take(on_engine(b), F.p, 1)))
end

function triangles(F::LinearAlgebra.Cholesky)
    F.info == 0 || throw(LinearAlgebra.PosDefException(F.info))
    upper = LinearAlgebra.triu(F.uplo == 'U' ? F.factors : F.factors')
    return upper', upper
end

const Divisor = Union{AbstractMatrix, LinearAlgebra.Cholesky}

queued(::typeof(/), b::AbstractMatrix, a::Divisor) = copy(queued(\, a', on_engine(b, a)')')

function queued(::typeof(inv), a::Divisor)
    return queued(\, a, identity_matrix(eltype(a), LinearAlgebra.checksquare(a)))
end

queued(::typeof(inv), d::LinearAlgebra.Diagonal) = LinearAlgebra.Diagonal(queued(
    \,
    d,
    fill(true, size(d, 1)),
))
queued(::typeof(LinearAlgebra.pinv), a::StoredMatrix) = queued(
    \,
    a,
    identity_matrix(eltype(a), size(a, 1)),
)

## Determinants

function queued(::typeof(LinearAlgebra.logabsdet), a::AbstractMatrix)
    LinearAlgebra.checksquare(a)
    logarithm, sign = @queue log_determinant(on_engine(a))::Vector{Any}
    return logarithm, stop_gradient(sign)
end

function queued(::typeof(LinearAlgebra.logabsdet), d::LinearAlgebra.Diagonal)
    return sum(log.(abs.(d.diag))), stop_gradient(prod(sign, d.diag))
end

function queued(::typeof(LinearAlgebra.logabsdet), F::LinearAlgebra.Cholesky)
    logarithm = 2 * sum(log, LinearAlgebra.diag(triangles(F)[2]))
    return logarithm, fill!(similar(logarithm), 1)
end

function queued(::typeof(LinearAlgebra.logdet), a::Divisor)
    logarithm, sign = queued(LinearAlgebra.logabsdet, a)
    return logarithm .+ log.(sign)
end

function queued(::typeof(LinearAlgebra.det), a::Divisor)
    logarithm, sign = queued(LinearAlgebra.logabsdet, a)
    return sign .* exp.(logarithm)
end

## Factorisations

# Julia 1.10's `hasmethod` overlooks the keywords of a method that has an optional argument.
function queued(
    f::typeof(LinearAlgebra.cholesky),
    a::AbstractMatrix,
    ::LinearAlgebra.NoPivot;
    check::Bool = true,
)
    return queued(f, a; check)
end

function queued(f::typeof(LinearAlgebra.cholesky), a::AbstractMatrix; check::Bool = true)
    LinearAlgebra.checksquare(a)
    x = on_engine(a)
    # Whoever turns the check off will ask `issuccess`, which takes the values.
    info = check ? 0 : f(on_host(x); check).info
    factors = info == 0 ? (@queue cholesky(x)::typeof(x)) : x .* eltype(x)(NaN)
    return LinearAlgebra.Cholesky(factors, 'U', info)
end

# What `lu` and `qr` give under a gradient. It has no factors, and each solve starts from the matrix.
struct Unfactored{T}
    matrix::NDMatrix{T}
end

for f in (LinearAlgebra.lu, LinearAlgebra.qr, LinearAlgebra.factorize)
    @eval queued(::typeof($f), a::AbstractMatrix) = Unfactored(NDArray(a))
end

function Base.getproperty(::Unfactored, name::Symbol)
    throw(ArgumentError(
        "of the factorisations only `cholesky` has differentiable factors, so there is no `$name`; " *
            "solve with `\\`, or factorise stop_gradient(A)",
    ))
end

Base.iterate(F::Unfactored) = F.factors
Base.:\(F::Unfactored, b::AbstractVecOrMat) = queued(\, getfield(F, :matrix), b)
Base.:/(b::AbstractMatrix, F::Unfactored) = queued(/, b, getfield(F, :matrix))

for f in (:inv, :det, :logdet, :logabsdet)
    @eval LinearAlgebra.$f(F::Unfactored) = queued(LinearAlgebra.$f, getfield(F, :matrix))
end

# Scaling and squaring, around the Padé approximant of degree 8. It is exact to rounding for a norm of 1.
function queued(::typeof(exp), a::AbstractMatrix)
    n, x = LinearAlgebra.checksquare(a), on_engine(a)
    scale = LinearAlgebra.opnorm(on_host(x), 1)
    squarings = 1 < scale < Inf ? exponent(scale) + 1 : 0
    return widely(x) do x
        T, degree = eltype(x), 8
        small = x .* T(exp2(-squarings))
        term = above = below = on_engine(identity_matrix(T, n), x)
        for k in 1:degree
            term = (term * small) .* T((degree - k + 1) / (k * (2degree - k + 1)))
            above, below = above .+ term, below .+ T((-1)^k) .* term
        end
        foldl((y, _) -> y * y, 1:squarings; init = queued(\, below, above))
    end
end

## In place

function fitting(values::AbstractArray, target::Writable)
    size(target) == size(values) && return unwrapped(values)
    throw(DimensionMismatch(
        "a result of size $(size(values)) does not fit an array of size $(size(target))",
    ))
end

# Writes `f(old)` to `target`. `old` is a copy of `target`, which the gradient of `f` may keep.
overwrite!(f, target::Writable) = copyto!(target, fitting(f(NDArray(target)), target))

function queued(
    ::typeof(LinearAlgebra.mul!),
    c::Writable,
    a::AbstractArray,
    b::AbstractArray,
    α::Number,
    β::Number,
)
    y = fitting(queued(*, a, b), c)
    return iszero(β) ? copyto!(c, y .* α) : overwrite!(old -> y .* α .+ old .* β, c)
end

const LeftFactor = Union{Divisor, LinearAlgebra.LU{<:Any, <:Matrix}}

for (f, op) in ((LinearAlgebra.lmul!, *), (LinearAlgebra.ldiv!, \))
    @eval queued(::typeof($f), a::Number, b::Writable) = overwrite!(b -> $op.(a, b), b)
    @eval queued(::typeof($f), a::LeftFactor, b::Writable) = overwrite!(
        b -> queued($op, a, b),
        b,
    )
end

for (f, op) in ((LinearAlgebra.rmul!, *), (LinearAlgebra.rdiv!, /))
    @eval queued(::typeof($f), b::Writable, a::Number) = overwrite!(b -> $op.(b, a), b)
    @eval queued(::typeof($f), b::Writable, a::AbstractMatrix) = overwrite!(
        b -> queued($op, b, a),
        b,
    )
end

function queued(::typeof(LinearAlgebra.ldiv!), c::Writable, a::AbstractMatrix, b)
    return copyto!(c, fitting(queued(\, a, copy(b)), c))
end

function queued(::typeof(LinearAlgebra.axpy!), α, x, y::Writable)
    return overwrite!(y -> α .* reshape(x, size(y)) .+ y, y)
end
