# Arrays that share another's storage, and the copies that rearrange one.

const NDVector{T} = NDArray{T, 1}
const NDMatrix{T} = NDArray{T, 2}

# What `view` gives for indices that strides cannot express, such as a vector.
const Gathered{N} = SubArray{<:Any, N, <:NDArray}

# The indices that strides can express.
const StridedIndex = Union{Integer, OrdinalRange{<:Integer}}

Base.IndexStyle(::Type{<:NDArray}) = IndexLinear()
dataids(x::NDArray) = ((@native storage_id(x)::Int) % UInt,)

is_contiguous(x::NDArray) = @native is_contiguous(x)::Bool

Base.reshape(x::NDArray{T}, dims::Dims{N}) where {T, N} = @queue reshape(x, dims)::NDArray{
    T,
    N,
}

permuted(x::NDArray{T, N}, order::Dims{N}) where {T, N} = @native permute(
    x,
    map(d -> d - 1, order),
)::NDArray{T, N}

Base.transpose(x::NDMatrix) = permuted(x, (2, 1))
Base.transpose(x::NDScalar) = x
Base.adjoint(x::NDScalar) = x
Base.adjoint(x::NDMatrix) = transpose(x)

function Base.permutedims(x::NDArray{<:Any, N}, order) where {N}
    if length(order) != N || !isperm(order)
        throw(ArgumentError(
            "$order is no permutation of the dimensions of a $(summary(x))",
        ))
    end
    return copy(permuted(x, Dims{N}(order)))
end

# `x` with the dimensions that `count` indices address: one for all, or with ones added or dropped.
addressed(x::NDArray{<:Any, N}, ::Val{N}) where {N} = x
addressed(x::NDArray, count::Val{N}) where {N} = reshape(
    x,
    ntuple(d -> N == 1 ? length(x) : size(x, d), count),
)

# The size of what `indices` select.
selected_size(indices::Tuple) = (
    size(first(indices))...,
    selected_size(Base.tail(indices))...,
)
selected_size(::Tuple{}) = ()

span(index::Integer) = (Int(index) - 1, 1, 1)
span(range::OrdinalRange) = isempty(range) ?
    (0, 0, 1) :
    (Int(first(range)) - 1, Int(length(range)), Int(step(range)))

# The indices are in bounds, and have been through `to_indices`.
function subarray(x::NDArray{T}, indices::Tuple{Vararg{StridedIndex}}) where {T}
    whole, dims = addressed(x, Val(length(indices))), selected_size(indices)
    return @queue select(whole, map(span, indices), dims)::NDArray{T, length(dims)}
end

subarray(x::NDArray, indices::Tuple) = invoke(
    view,
    Tuple{AbstractArray, Vararg{Any}},
    x,
    indices...,
)

function Base.view(x::NDArray, indices::Vararg{Any, N}) where {N}
    return subarray(x, checked_indices(x, indices))
end

# The destination of `x[index] .= ...`. A linear view of a strided array may be a copy.
function Broadcast.dotview(x::NDArray, index::Union{Colon, AbstractArray})
    (ndims(x) < 2 || is_contiguous(x)) && return view(x, index)
    return view(x, CartesianIndices(x)[on_host(index)])
end

function reversed(x::NDArray{<:Any, N}, dims) where {N}
    if dims !== (:) && !(all(in(1:N), dims) && allunique(dims))
        throw(ArgumentError("cannot reverse dimensions $dims of a $(summary(x))"))
    end
    range(d) = dims === (:) || d in dims ? (size(x, d):-1:1) : (1:1:size(x, d))
    return subarray(x, ntuple(range, Val(N)))
end

Base.reverse(x::NDArray; dims = :) = copy(reversed(x, dims))
Base.reverse(x::NDVector; dims = :) = copy(reversed(x, dims))
Base.reverse!(x::NDArray; dims = :) = copyto!(x, reversed(x, dims))
Base.reverse!(x::NDVector; dims = :) = copyto!(x, reversed(x, dims))
