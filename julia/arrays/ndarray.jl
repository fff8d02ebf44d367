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
    values = convert(Array{T, N}, a)
    return @queue copy_in(Bulk(values), (code, size(values)), device)::NDArray{T, N}
end

NDArray{T, N}(
    x::NDArray{<:Any, N};
    device::Device = device(x),
) where {T, N} = @queue copy_as(x, type_code(T), device)::NDArray{T, N}

NDArray{T}(a::AbstractArray{<:Any, N}; kwargs...) where {T, N} = NDArray{T, N}(a; kwargs...)
NDArray{T}(x::Number; kwargs...) where {T} = NDArray{T, 0}(fill(x); kwargs...)
NDArray(a::Union{AbstractArray, Number}; kwargs...) = NDArray{eltype(a)}(a; kwargs...)

Base.convert(::Type{A}, a::AbstractArray) where {A <: NDArray} = a isa A ? a : A(a)

"""
    NativeOps.seed!(seed::Integer)

Make random arrays, dropout and each callback's `ctx.rng` reproducible from here on.

```julia
NativeOps.seed!(1)
```
"""
seed!(seed::Integer) = @native seed(seed % UInt64)::Nothing

Base.deepcopy_internal(x::NDArray, seen::IdDict) = get!(() -> NDArray(x), seen, x)::typeof(
    x,
)

function Serialization.serialize(s::Serialization.AbstractSerializer, x::NDArray)
    values = read_values(x)
    Serialization.serialize_cycle_header(s, x) && return nothing
    return Serialization.serialize(s, values)
end

# The reader may have no GPU, so the copy is made in host memory.
function Serialization.deserialize(
    s::Serialization.AbstractSerializer,
    ::Type{A},
) where {A <: NDArray}
    slot = pop!(s.pending_refs)
    return s.table[slot] = A(Serialization.deserialize(s))
end
