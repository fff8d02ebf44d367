# Moving values into and out of `NDArray`s.

"""
    device(x::NDArray)

Where the values of `x` live: `cpu()` or `gpu(n)`.

```julia
device(NDArray([1, 2])) == cpu()
```
"""
device(x::AnyNDArray) = Device(@native device(x)::Int)

function NDArray{T, N}(a::AbstractArray{<:Any, N}; device::Device = cpu()) where {T, N}
    code = type_code(T)
    Base.require_one_based_indexing(a)
    whole = a isa Array{<:Number} ? a : followed_whole(a)
    whole isa NDArray && return NDArray{T, N}(whole; device)
    values = convert(Array{T, N}, a)
    return @queue copy_in(Bulk(values), (code, size(values)), device)::NDArray{T, N}
end

NDArray{T, N}(
    x::NDArray{<:Any, N};
    device::Device = device(x),
) where {T, N} = @queue copy_as(x, type_code(T), device)::NDArray{T, N}

NDArray{T}(a::AbstractArray{<:Any, N}; kwargs...) where {T, N} = NDArray{T, N}(a; kwargs...)
NDArray{T}(x::Number; kwargs...) where {T} = NDArray{T, 0}(fill(x); kwargs...)

function NDArray(a::Union{AbstractArray, Number}; kwargs...)
    holds_elements(a) && return NDArray(join_elements(a); kwargs...)
    return NDArray{eltype(a)}(a; kwargs...)
end

Base.convert(::Type{A}, a::AbstractArray) where {A <: NDArray} = a isa A ? a : A(a)

# Equal for the arrays whose copies should share storage.
copy_key(x::NDArray) = (NDArray, (@native copy_key(x)::Vector{Any})...)

# As in Base, views of one array become views of one copy of all of it.
function deepcopy_internal(x::NDArray, seen::IdDict)
    haskey(seen, x) && return seen[x]::typeof(x)
    key = copy_key(x)
    twin = @queue deep_copy(x, get(seen, key, nothing))::typeof(x)
    return seen[x] = seen[key] = twin
end

# As in Base, a transposed or reshaped array stays tied to its parent, and a part is written alone.
# The stream holds an `Array`, or the values of the whole storage with a size and strides.
function Serialization.serialize(s::Serialization.AbstractSerializer, x::NDArray)
    whole = @native as_whole(x)::Union{Nothing, Vector{Any}}
    content = if whole === nothing
        read_values(x)
    else
        # The table keeps `x`, so that no other storage can get its key.
        values, _ = get!(() -> (read_values(whole[1]), x), stream_table(s), copy_key(x))
        (values, size(x), Vector{Int}(whole[2]))
    end
    serialize_cycle_header(s, x) && return nothing
    return Serialization.serialize(s, content)
end

# The reader may have no GPU, so the copy is made in host memory.
function Serialization.deserialize(
    s::Serialization.AbstractSerializer,
    ::Type{A},
) where {A <: NDArray}
    slot = take_slot!(s)
    content = Serialization.deserialize(s)
    content isa Array && return stream_table(s)[slot] = A(content)
    values, dims, strides = content
    whole = get!(() -> NDArray(values), stream_table(s), values)
    order = sortperm(strides; by = abs)
    x = permuted(reshape(whole, dims[order]), Tuple(invperm(order)))
    return stream_table(s)[slot] = any(<(0), strides) ?
        reversed(x, findall(<(0), strides)) :
        x
end
