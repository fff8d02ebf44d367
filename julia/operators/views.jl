# The zero-copy arrays that a callback gets.

# `W` says whether the callback may write. `open` is emptied when the callback returns. A
# vector's length, unlike a field, is known not to change when an element is stored, so the check
# moves out of loops and they still vectorise.
struct View{T, N, W} <: DenseArray{T, N}
    pointer::Ptr{T}
    dims::NTuple{N, Int}
    open::Vector{UInt64}
    # Keeps the memory from being released or reused.
    owner::Union{Handle, Array}
end

Base.size(v::View) = v.dims
Base.IndexStyle(::Type{<:View}) = IndexLinear()
Base.elsize(::Type{<:View{T}}) where {T} = sizeof(T)
Base.unsafe_convert(::Type{Ptr{T}}, v::View{T}) where {T} = v.pointer
dataids(v::View) = (UInt(v.pointer),)

@inline function Base.getindex(v::View, i::Int)
    @boundscheck checkbounds(v, i)
    return GC.@preserve v unsafe_load(v.pointer, i)
end

@inline function Base.setindex!(v::View{T}, x, i::Int) where {T}
    check_writable(v)
    @boundscheck checkbounds(v, i)
    GC.@preserve v unsafe_store!(v.pointer, convert(T, x), i)
    return v
end

@inline check_writable(v::View{T, N, W}) where {T, N, W} = W && !isempty(v.open) ||
    refuse_write(W)

@noinline function refuse_write(was_writable::Bool)
    was_writable &&
        throw(ArgumentError("this view's callback has returned, so it is read-only"))
    throw(ArgumentError(
        "a callback's inputs are read-only; write to an output, or to a copy",
    ))
end

function Base.reshape(v::View{T, <:Any, W}, dims::Dims{N}) where {T, N, W}
    if any(<(0), dims) || prod(widen, dims; init = 1) != length(v)
        throw(DimensionMismatch("cannot reshape an array of size $(size(v)) to $dims"))
    end
    return View{T, N, W}(v.pointer, dims, v.open, v.owner)
end

function Base.Array{T, N}(v::View{T, N}) where {T, N}
    values = Array{T, N}(undef, size(v))
    GC.@preserve v values unsafe_copyto!(pointer(values), v.pointer, length(v))
    return values
end

Base.copy(v::View{T, N}) where {T, N} = Array{T, N}(v)

# Base needs this copy to have the type of the original.
function unaliascopy(v::View)
    values = copy(v)
    return typeof(v)(pointer(values), v.dims, UInt64[], values)
end

# The pointer means nothing to a copy of the struct, or to another process.
deepcopy_internal(v::View, ::IdDict) = unaliascopy(v)
Serialization.serialize(
    s::Serialization.AbstractSerializer,
    v::View,
) = Serialization.serialize(s, copy(v))
