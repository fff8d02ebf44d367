# Matrix products and norms.

# As in Base, a sum of products of `Bool`s is an integer.
function product_type(a::AbstractArray, b::AbstractArray)
    T = promote_type(eltype(a), eltype(b))
    return T == Bool ? Int64 : T
end

# `f` of the two as `NDArray`s of `T`. Converting is a call of its own, so then they are one step.
with_factors(f::F, ::Type{T}, a::NDArray{T}, b::NDArray{T}) where {F, T} = f(a, b)

function with_factors(f::F, ::Type{T}, a::AbstractArray, b::AbstractArray) where {F, T}
    like = a isa NDArray ? a : b
    return one_step(engine_arrays((a, b))...) do
        f(as_ndarray(T, a, like), as_ndarray(T, b, like))
    end
end

function check_product(a::AbstractArray, b::AbstractArray)
    size(a, 2) == size(b, 1) && return nothing
    problem = "cannot multiply arrays of sizes $(size(a)) and $(size(b))"
    throw(DimensionMismatch(
        "$problem: $(size(a, 2)) columns need as many rows, not $(size(b, 1))",
    ))
end

function multiply(a::AbstractMatrix, b::AbstractVecOrMat)
    check_product(a, b)
    any(holds_elements, (a, b)) && return multiply(join_elements(a), join_elements(b))
    return with_factors(product_type(a, b), a, b) do left, right
        @queue multiply(left, right, nothing)::typeof(right)
    end
end

function multiply!(
    c::AbstractArray,
    a::AbstractMatrix,
    b::AbstractArray,
    α::Number,
    β::Number,
)
    check_product(a, b)
    if size(c) != (size(a, 1), size(b)[2:end]...)
        problem = "the product of sizes $(size(a)) and $(size(b))"
        throw(DimensionMismatch("$problem does not fit an array of size $(size(c))"))
    end
    T = product_type(a, b)
    if iszero(β) && isone(α) && all(x -> x isa NDArray{T}, (c, a, b))
        @queue multiply(a, b, c)::Nothing
        return c
    end
    one_step(engine_arrays((c, a, b))...) do
        if !iszero(β)
            c .= multiply(a, b) .* α .+ c .* β
        elseif !isone(α)
            c .= multiply(a, b) .* α
        else
            copyto!(c, multiply(a, b))
        end
    end
    return c
end

# Methods for any `AbstractMatrix` would clash with those of every structured matrix type.
const HostMatrix = Union{
    StridedMatrix,
    BitMatrix,
    AdjOrTrans{<:Any, <:StridedMatrix},
    Gathered{2},
}

# `mul!`, which is queued for the same factors as `*`.
function product!(f, c, a, b, α = true, β = false)
    left, right = unwrapped(a), unwrapped(b)
    is_queued(left, right) || return update_on_host(f, c, a, b, α, β)
    return multiply!(c, left, right, α, β)
end

is_queued(a, b) = false

for (A, B) in (
        (NDMatrix, NDMatrix),
        (NDMatrix, HostMatrix),
        (HostMatrix, NDMatrix),
        (NDMatrix, NDVector),
        (NDMatrix, AbstractVector),
        (HostMatrix, NDVector),
    )
    @eval Base.:*(a::$A, b::$B) = multiply(a, b)
    @eval is_queued(::$A, ::$B) = true
end

Base.:*(d::LinearAlgebra.Diagonal, x::NDMatrix) = (check_product(d, x); d.diag .* x)
Base.:*(x::NDMatrix, d::LinearAlgebra.Diagonal) = (
    check_product(x, d);
    x .* permutedims(d.diag)
)

function inner_product(a::AbstractArray, b::AbstractArray)
    if length(a) != length(b)
        throw(DimensionMismatch(
            "dot needs equal lengths, but got $(length(a)) and $(length(b))",
        ))
    end
    any(holds_elements, (a, b)) && return inner_product(join_elements(a), join_elements(b))
    T = product_type(a, b)
    return with_factors(wide(T), a, b) do left, right
        terms = left .* reshape(right, size(left))
        as_ndarray(T, consuming(y -> reduce_dims("sum", y, :), terms))
    end
end

LinearAlgebra.dot(a::NDArray, b::NDArray) = inner_product(a, b)
LinearAlgebra.dot(a::NDArray, b::StridedArray) = inner_product(a, b)
LinearAlgebra.dot(a::StridedArray, b::NDArray) = inner_product(a, b)

for A in (NDVector, NDMatrix), B in (NDVector, NDMatrix)
    @eval function Base.kron(a::$A, b::$B)
        device(a) == device(b) || return compute_on_host(kron, a, b)
        return one_step(() -> queued(kron, a, b), a, b)
    end
end

const FloatArray = NDArray{<:AbstractFloat}

LinearAlgebra.lmul!(α::Real, x::FloatArray) = x .= α .* x
LinearAlgebra.rmul!(x::FloatArray, α::Real) = x .= x .* α

# As in BLAS, the factors take the type of the arrays, and one of zero leaves its array unread.
function LinearAlgebra.axpy!(α::Real, x::NDArray{T}, y::NDArray{T}) where {T <:
    LinearAlgebra.BlasReal}
    are_alike(x, y) || return update_on_host(LinearAlgebra.axpy!, α, x, y)
    return iszero(α) ? y : y .= muladd.(T(α), x, y)
end

function LinearAlgebra.axpby!(α::Real, x::NDArray{T}, β::Real, y::NDArray{T}) where {T <:
    LinearAlgebra.BlasReal}
    are_alike(x, y) && !iszero(α) || return update_on_host(LinearAlgebra.axpby!, α, x, β, y)
    return iszero(β) ? y .= T(α) .* x : y .= muladd.(T(α), x, T(β) .* y)
end

LinearAlgebra.norm(x::NDArray) = reduce_dims("norm", floating(x), :)

function LinearAlgebra.norm(x::NDArray, p::Real)
    (p == 2 || isempty(x)) && return LinearAlgebra.norm(x)
    return widely(x -> p_norm(x, p), x)
end

function p_norm(x::NDArray{T}, p::Real) where {T}
    p == 1 && return sum(abs, x)
    p == 0 && return as_ndarray(T, sum(x .!= 0))
    # Dividing by the extreme keeps the powers in range.
    extreme = p > 0 ? maximum(abs, x) : minimum(abs, x)
    isinf(p) && return extreme
    scale = stop_gradient(ifelse.((extreme .> 0) .& (extreme .< T(Inf)), extreme, one(T)))
    total = sum((abs.(x) ./ scale).^T(p))
    return scale .* root_of(total -> total.^T(inv(p)), total)
end

LinearAlgebra.normalize(x::NDArray, p::Real = 2) = widely(
    x -> x ./ LinearAlgebra.norm(x, p),
    x,
)
LinearAlgebra.normalize!(x::NDArray, p::Real = 2) = one_step(
    () -> copyto!(x, LinearAlgebra.normalize(x, p)),
    x,
)

LinearAlgebra.diag(x::NDMatrix, k::Integer = 0) = x[LinearAlgebra.diagind(size(x)..., k)]

function LinearAlgebra.tr(x::NDMatrix)
    LinearAlgebra.checksquare(x)
    return sum(LinearAlgebra.diag(x))
end
