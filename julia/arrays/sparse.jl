# Sparse arrays. What needs SparseArrays is in `ext/NativeOpsSparseArraysExt.jl`.

"""
    NativeOps.storage(x)

How an `NDArray` or a [`SparseNDArray`](@ref) is stored: `:dense`, `:csr` or `:row_sparse`.

```julia
NativeOps.storage(SparseNDArray([1.0 0.0; 0.0 2.0]))    # :csr
```
"""
storage(::AbstractArray) = :dense
storage(::SparseNDArray{T, N, S}) where {T, N, S} = S

function storage_code(kind::Symbol)
    index = findfirst(==(kind), STORAGE_KINDS)
    index === nothing &&
        throw(ArgumentError("storage is :$kind, but must be :csr or :row_sparse"))
    return index - 1
end

# The stored values of an array, with their one-based indices. For CSR, `offsets` says where each
# column starts; for row-sparse it is empty.
struct Entries{T}
    values::Vector{T}
    indices::Vector{Int}
    offsets::Vector{Int}
end

function Entries{T}(parts::Handle) where {T}
    lengths = Vector{Int}(@native parts_lengths(parts)::Vector{Any})
    values = Vector{T}(undef, lengths[1])
    indices, offsets = Vector{Int}(undef, lengths[2]), Vector{Int}(undef, lengths[3])
    @native copy_parts(parts, Bulk(values), Bulk(indices), Bulk(offsets))::Nothing
    release(parts)
    return Entries{T}(values, indices, offsets)
end

function Entries(x::SparseNDArray{T}) where {T}
    parts = with_values(ticket -> (@native read_parts(ticket)::Handle), x, false)
    return Entries{T}(parts)
end

# Rust's `Parts` for an array of size `dims`.
function as_parts((; values, indices, offsets)::Entries{T}, dims::Dims) where {T}
    spec = (type_code(T), dims, storage_code(isempty(offsets) ? :row_sparse : :csr))
    return spec, length(indices), Bulk(values), Bulk(indices), Bulk(offsets)
end

# The same for a `RowSparseArray` or a `SparseMatrixCSC`.
as_parts(a::AbstractArray) = as_parts(Entries(a), size(a))

"""
    NativeOps.RowSparseArray

What a callback gets for a row-sparse array. `indices` lists, in ascending order, the positions along
the last dimension that are stored, and `values` has the elements of those slices, one slice after
another. Storing anything but zero in another slice adds it.

```julia
struct Occupied <: NativeOp end
NativeOps.infer_shape(::Occupied, in_shapes) = (in_shapes, [()])
NativeOps.forward(::Occupied, (x,), (y,)) = y[] = length(x.indices)
Occupied()(SparseNDArray([1.0 3.0; 2.0 4.0], [2, 4], (2, 5)))[]    # 2
```
"""
struct RowSparseArray{T, N} <: AbstractArray{T, N}
    dims::NTuple{N, Int}
    indices::Vector{Int}
    values::Vector{T}
end

RowSparseArray{T, N}(entries::Entries{T}, dims::Dims{N}) where {T, N} = RowSparseArray{
    T,
    N,
}(dims, entries.indices, entries.values)

Entries(a::RowSparseArray) = Entries(a.values, a.indices, Int[])

Base.size(a::RowSparseArray) = a.dims
Base.IndexStyle(::Type{<:RowSparseArray}) = IndexLinear()

# Element `i`'s slice, that slice's place among the stored ones, whether it is there, its length, and
# the element's place in it.
function locate(a::RowSparseArray, i::Int)
    checkbounds(a, i)
    width = prod(Base.front(a.dims))
    slice, within = fldmod1(i, width)
    place = searchsortedfirst(a.indices, slice)
    return slice, place, get(a.indices, place, 0) == slice, width, within
end

function Base.getindex(a::RowSparseArray{T}, i::Int) where {T}
    _, place, is_stored, width, within = locate(a, i)
    return is_stored ? a.values[(place - 1) * width + within] : zero(T)
end

function Base.setindex!(a::RowSparseArray{T}, x, i::Int) where {T}
    slice, place, is_stored, width, within = locate(a, i)
    value, before = convert(T, x), (place - 1) * width
    if !is_stored
        iszero(value) && return a
        insert!(a.indices, place, slice)
        splice!(a.values, (before + 1):before, Base.zeros(T, width))
    end
    a.values[before + within] = value
    return a
end

function sparse_code(kind::Symbol)
    kind === :dense &&
        throw(ArgumentError("a SparseNDArray is :csr or :row_sparse; use NDArray"))
    return storage_code(kind)
end

SparseNDArray(
    x::AnyNDArray;
    storage::Symbol = x isa NDArray ? :csr : NativeOps.storage(x),
) = @queue cast_storage(x, sparse_code(storage))::SparseNDArray

SparseNDArray(a::AbstractArray; storage::Symbol = :csr) = SparseNDArray(NDArray(a); storage)

SparseNDArray(a::RowSparseArray; storage::Symbol = :row_sparse) = from_host(a, storage)

function SparseNDArray(
    slices::AbstractArray{T},
    indices::AbstractVector{<:Integer},
    dims::Dims,
) where {T}
    if isempty(dims) || size(slices) != (Base.front(dims)..., length(indices))
        problem = "$(length(indices)) slices of an array of size $dims"
        throw(DimensionMismatch("an array of size $(size(slices)) does not hold $problem"))
    end
    if !(issorted(indices; lt = <=) && all(in(1:last(dims)), indices))
        throw(ArgumentError(
            "the indices must ascend, without repeats, within 1:$(last(dims))",
        ))
    end
    return SparseNDArray(RowSparseArray(dims, Vector{Int}(indices), vec(Array(slices))))
end

function from_host(@nospecialize(a::AbstractArray), kind::Symbol)
    x = @queue sparse_array(as_parts(a))::SparseNDArray
    return storage(x) === kind ? x : SparseNDArray(x; storage = kind)
end

function NDArray{T, N}(x::SparseNDArray{<:Any, N}; device::Device = cpu()) where {T, N}
    dense = @queue cast_storage(x, storage_code(:dense))::NDArray
    return eltype(x) === T && device == cpu() ? dense : NDArray{T, N}(dense; device)
end

Base.Array{T, N}(x::SparseNDArray{<:Any, N}) where {T, N} = Array{T, N}(NDArray(x))
Base.collect(x::SparseNDArray) = Array(x)
Base.copy(x::SparseNDArray) = SparseNDArray(x)

# A method for any `AbstractArray` would be ambiguous with those of SparseArrays.
const SparseSource = Union{AnyNDArray, Array, BitArray, RowSparseArray, SubArray, View}

function Base.copyto!(target::SparseNDArray{T}, source::SparseSource) where {T}
    x = copy_in(source, cpu())
    @queue assign_sparse(target, eltype(x) === T ? x : NDArray{T}(x))::Nothing
    return target
end

# Printing and other generic code read element by element, so the entries are kept between reads.
function cached_entries(x::SparseNDArray{T}) where {T}
    mirror = @atomic x.mirror
    if !(mirror isa Mirror{Entries{T}} && is_current(mirror, x))
        mirror = @atomic x.mirror = Mirror(Entries, x)
    end
    return mirror.values
end

function Base.getindex(x::SparseNDArray{T, 2, :csr}, row::Int, column::Int) where {T}
    checkbounds(x, row, column)
    (; values, indices, offsets) = cached_entries(x)
    stored = offsets[column]:(offsets[column + 1] - 1)
    found = searchsorted(view(indices, stored), row)
    return isempty(found) ? zero(T) : values[stored[first(found)]]
end

Base.getindex(
    x::SparseNDArray{T, N, :row_sparse},
    index::Vararg{Int, N},
) where {T, N} = RowSparseArray{T, N}(cached_entries(x), size(x))[index...]

deepcopy_internal(x::SparseNDArray, seen::IdDict) = get!(() -> copy(x), seen, x)::typeof(x)

function Serialization.serialize(s::Serialization.AbstractSerializer, x::SparseNDArray)
    entries = Entries(x)
    serialize_cycle_header(s, x) && return nothing
    return Serialization.serialize(s, as_parts(entries, size(x)))
end

function Serialization.deserialize(
    s::Serialization.AbstractSerializer,
    ::Type{A},
) where {A <: SparseNDArray}
    slot = take_slot!(s)
    parts = Serialization.deserialize(s)
    return stream_table(s)[slot] = @queue sparse_array(parts)::A
end
