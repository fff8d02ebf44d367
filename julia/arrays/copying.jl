# New arrays, and copies between arrays. Base builds `cat` and its relatives from these.

# `a` as an `NDArray` of `T` on the device of `like`, copied only if it must be. One that is on
# another device stays there.
as_ndarray(::Type{T}, a, like::NDArray) where {T} = NDArray{T}(a; device = device(like))
as_ndarray(::Type{T}, x::NDArray, ::NDArray = x) where {T} = eltype(x) == T ?
    x :
    NDArray{T}(x)

function assign!(target::NDArray, source::NDArray)
    @queue assign(target, source)::Nothing
    return target
end

filled(::Type{T}, dims::Dims{N}, device::Device, value::Float64) where {T, N} = @queue full(
    (type_code(T), dims),
    device,
    value,
)::NDArray{T, N}

Base.copy(x::NDArray) = NDArray(x)
Base.zero(x::NDArray) = similar(x)

# An array that nothing has written could not be read, so this one starts as zeros.
function Base.similar(x::NDArray, ::Type{T}, dims::Dims) where {T}
    return T in ELEMENT_TYPES ? filled(T, dims, device(x), 0.0) : Array{T}(undef, dims)
end

Base.similar(::Type{<:NDArray{T}}, dims::Dims) where {T} = filled(T, dims, cpu(), 0.0)

NDArray{T}(::UndefInitializer, dims...; kwargs...) where {T} = zeros(T, dims...; kwargs...)

function NDArray{T, N}(::UndefInitializer, dims...; kwargs...) where {T, N}
    return zeros(T, dims...; kwargs...)::NDArray{T, N}
end

function Base.copyto!(target::NDArray, source::NDArray)
    size(target) == size(source) && return assign!(target, source)
    return copyto!(target, 1, source, 1, length(source))
end

function Base.copyto!(
    target::NDArray,
    to::Integer,
    source::NDArray,
    from::Integer,
    n::Integer,
)
    n < 0 && throw(ArgumentError("cannot copy $n elements"))
    write() = target[range(to; length = n)] = view(source, range(from; length = n))
    # A linear view of a strided array is a copy, and so a call of its own.
    is_contiguous(source) ? write() : one_step(write, target, source)
    return target
end

const InMemory = Union{Array, BitArray, View}
const HostArray = Union{
    InMemory,
    SubArray{<:Any, <:Any, <:InMemory},
    AdjOrTrans{<:Any, <:InMemory},
}

# Any array reaches the engine whole, and not element by element.
function copy_whole!(_, target::NDArray{T}, source::AbstractArray) where {T}
    write() = copyto!(target, as_ndarray(T, source, target))
    arrays = engine_arrays((source,))
    return isempty(arrays) ? write() : one_step(write, target, arrays...)
end

function copy_whole!(_, part::Gathered, source::AbstractArray)
    length(source) > length(part) && throw(BoundsError(part, 1:length(source)))
    x = parent(part)
    places = vec(positions(x)[parentindices(part)...])[1:length(source)]
    x[places] = vec(source)
    return part
end

Base.copyto!(
    target::NDArray{T},
    to::Integer,
    source::Array,
    from::Integer,
    n::Integer,
) where {T} = copyto!(
    target,
    to,
    as_ndarray(T, source[range(from; length = max(n, 0))], target),
    1,
    n,
)

function Base.copyto!(target::StridedArray, source::NDArray{T}) where {T}
    if target isa Array{T} && length(target) == length(source)
        read_values!(Bulk(target), source, false)
        return target
    end
    return copyto!(target, read_values(source))
end

Base.copyto!(
    target::Array,
    to::Integer,
    source::NDArray,
    from::Integer,
    n::Integer,
) = copyto!(target, to, read_values(view(source, range(from; length = max(n, 0)))), 1, n)

# Base makes the result like the first part, which would take an `NDArray` off the engine.
for join in (:vcat, :hcat)
    @eval Base.$join(a::Array{<:Element}, x::NDArray) = $join(
        as_ndarray(eltype(a), a, x),
        x,
    )
end

Base.cat(a::Array{<:Element}, x::NDArray; dims) = cat(as_ndarray(eltype(a), a, x), x; dims)

"""
    NativeOps.zeros([T = Float32,] dims...; device = cpu())

An `NDArray` of zeros.

```julia
NativeOps.zeros(Int32, 2, 3)
```
"""
zeros(::Type{T}, dims::Dims; device::Device = cpu()) where {T} = filled(
    T,
    dims,
    device,
    0.0,
)

"""
    NativeOps.ones([T = Float32,] dims...; device = cpu())

An `NDArray` of ones.

```julia
NativeOps.ones(2, 3)
```
"""
ones(::Type{T}, dims::Dims; device::Device = cpu()) where {T} = filled(T, dims, device, 1.0)

function draw(
    name::String,
    ::Type{T},
    dims::Dims{N},
    device::Device;
    attributes...,
) where {T, N}
    dtype = element_type(type_code(T))
    op = operator(name; shape = reverse(dims), dtype, attributes...)
    return @queue create(operator_handle(op), device)::NDArray{T, N}
end

"""
    NativeOps.rand([T = Float32,] dims...; device = cpu())
    NativeOps.rand(range, dims...; device = cpu())

An `NDArray` of uniform random numbers: floats in `[0, 1)`, any values of an integer type, or the
integers of a unit range. After [`NativeOps.seed!`](@ref) they are the same on any number of threads.

```julia
NativeOps.rand(2, 3), NativeOps.rand(1:6, 10)
```
"""
function rand(::Type{T}, dims::Dims; device::Device = cpu()) where {T}
    T <: Integer && return rand(typemin(T):typemax(T), dims; device)
    return draw("_random_uniform", T, dims, device)
end

function rand(range::AbstractUnitRange{T}, dims::Dims; device::Device = cpu()) where {T <:
    Integer}
    high = last(range) == typemax(T) ? nothing : Int64(last(range)) + 1
    return draw("_random_randint", T, dims, device; low = Int64(first(range)), high)
end

rand(range::AbstractUnitRange{<:Integer}, dims::Integer...; kwargs...) = rand(
    range,
    Dims(dims);
    kwargs...,
)

"""
    NativeOps.randn([T = Float32,] dims...; device = cpu())

An `NDArray` of random numbers from the standard normal distribution.

```julia
NativeOps.randn(Float64, 2, 3)
```
"""
randn(::Type{T}, dims::Dims; device::Device = cpu()) where {T} = draw(
    "_random_normal",
    T,
    dims,
    device,
)

for f in (:zeros, :ones, :rand, :randn)
    @eval begin
        $f(::Type{T}, dims::Integer...; kwargs...) where {T} = $f(T, Dims(dims); kwargs...)
        $f(dims::Integer...; kwargs...) = $f(Float32, Dims(dims); kwargs...)
        $f(dims::Dims; kwargs...) = $f(Float32, dims; kwargs...)
    end
end

for f in (:rand!, :randn!)
    @eval Random.$f(rng::Random.AbstractRNG, x::NDArray{T}) where {T} = copyto!(
        x,
        Random.$f(rng, Array{T}(undef, size(x))),
    )
end
