# Outputs whose size the data decides.

# What `forward` gets for such an output. Once it is resized it stands for an array of type `A`, which
# `allocate(dims)` gives filled with zeros. In a `Signature`, `A` is an `NDArray`.
mutable struct Unsized{T, N, A} <: AbstractArray{T, N}
    const allocate::Any
    # The size from `infer_shape`, with a negative number for `nothing`.
    const declared::Dims{N}
    array::Union{Nothing, A}
end

unsized_type(::Type{A}) where {A <: AbstractArray} = Unsized{eltype(A), ndims(A), A}

Unsized(allocate, ::Type{A}, declared::Dims) where {A} = unsized_type(A)(
    allocate,
    declared,
    nothing,
)

# The type that stands in a `Signature` for a dense output of this inferred size.
@inline output_type(::Type{T}, dims::Dims{N}) where {T, N} = NDArray{T, N}
@inline output_type(::Type{T}, dims::Tuple) where {T} = unsized_type(NDArray{
    T,
    length(dims),
})

# Output `index` of a request, counted from zero.
function unsized_operand(
    ::Type{Unsized{T, N, A}},
    request::Handle,
    index::Int,
    declared::Dims{N},
    open::Vector{UInt64},
) where {T, N, A}
    return Unsized(A, declared) do dims::Dims{N}
        A <: NDArray && return @queue resize(request, index, dims)::A
        address, owner = @queue resize_view(request, index, dims)::Vector{Any}
        return A(Ptr{T}(address::Int % UInt), dims, open, owner::Handle)
    end
end

function declared_text(y::Unsized)
    return string(map(n -> n < 0 ? nothing : n, y.declared))
end

"""
    resize!(y, dims...)

In [`forward`](@ref), sets the size of an output for which [`infer_shape`](@ref) gave `nothing` as a
length, and returns it filled with zeros. Call it once, with all the lengths, before any other use of `y`.

```julia
struct Positives <: NativeOp end
NativeOps.infer_shape(::Positives, (x,)) = ([x], [(nothing,)])
NativeOps.forward(::Positives, (x,), (y,)) = resize!(y, count(>(0), x)) .= x[x .> 0]
Array(Positives()([1.0, -2.0, 3.0]))    # [1.0, 3.0]
```
"""
Base.resize!(y::Unsized, dims::Integer...) = resize!(y, dims)

function Base.resize!(y::Unsized{<:Any, N, A}, dims::Tuple{Vararg{Integer}}) where {N, A}
    fits(declared, n) = declared < 0 ? 0 <= n <= typemax(Int) : n == declared
    y.array === nothing && length(dims) == N && all(map(fits, y.declared, dims)) ||
        refuse_size(y, dims)
    return y.array = y.allocate(map(Int, dims))::A
end

@noinline function refuse_size(@nospecialize(y::Unsized), @nospecialize(dims::Tuple))
    if y.array !== nothing
        throw(ArgumentError(
            "this output was resized to $(size(y)) already; call resize! once, when the size is known",
        ))
    elseif !all(n -> 0 <= n <= typemax(Int), dims)
        throw(ArgumentError(
            "cannot resize an output to $dims; a length must be a nonnegative Int",
        ))
    end
    advice = length(dims) == ndims(y) ?
        "only a length that is `nothing` there may differ" :
        "give a length for each of its dimensions"
    throw(DimensionMismatch(
        "cannot resize an output to $dims, since infer_shape gave $(declared_text(y)); $advice",
    ))
end

function Base.resize!(y::Union{View, NDArray}, ::Union{Integer, Tuple}...)
    throw(ArgumentError(
        "cannot resize an array whose size is fixed at $(size(y)); only forward can resize an " *
            "output, and infer_shape must give `nothing` for each length that the data decides",
    ))
end

# The array that an output stands for.
@inline resized(y) = y
@inline resized(y::Unsized) = (array = y.array; array === nothing ? refuse_use(y) : array)

@noinline refuse_use(@nospecialize(y::Unsized)) = throw(ArgumentError(
    "an output of size $(declared_text(y)) was used before it had a size; call resize!(y, dims...) first",
))

# The arrays that `outputs` stand for, once `forward` has returned.
@inline function resized_outputs(op, outputs::Tuple)
    index = findfirst(map(y -> y isa Unsized && y.array === nothing, outputs))
    index === nothing || never_resized(op, outputs[index], index)
    return map(resized, outputs)
end

@noinline never_resized(@nospecialize(op), @nospecialize(y), index::Int) = throw(
    ArgumentError(
        "forward never resized out_data[$index] ($(list_outputs(op)[index])), for which infer_shape gave " *
            "$(declared_text(y)); call resize!(y, dims...), even if the result is empty",
    ),
)

Base.show(io::IO, y::Unsized) = y.array === nothing ?
    print(io, "an output of size ", declared_text(y)) :
    show(io, y.array)
Base.show(io::IO, mime::MIME"text/plain", y::Unsized) = y.array === nothing ?
    show(io, y) :
    show(io, mime, y.array)

# As with a vector, `y` itself may be used after `resize!(y, n)`.
Base.size(y::Unsized) = size(resized(y))
Base.IndexStyle(::Type{<:Unsized}) = IndexLinear()
Base.getindex(y::Unsized, indices...) = resized(y)[indices...]
Base.setindex!(y::Unsized, values, indices...) = setindex!(resized(y), values, indices...)
Base.view(y::Unsized, indices...) = view(resized(y), indices...)
dataids(y::Unsized) = dataids(resized(y))
Broadcast.broadcastable(y::Unsized) = resized(y)
Broadcast.materialize!(y::Unsized, bc::Broadcast.Broadcasted) = Broadcast.materialize!(
    resized(y),
    bc,
)
