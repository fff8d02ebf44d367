# Dot expressions over `NDArray`s. One that the engine knows whole is one fused kernel, and any other
# goes to `run_unfused`.

# Not an `AbstractArrayStyle{Any}`, whose mere existence makes Julia 1.12 fail to infer some dot
# expressions of ordinary arrays.
struct NDStyle <: Broadcast.BroadcastStyle end

const HostStyle = Union{Broadcast.AbstractArrayStyle, Broadcast.Style{Tuple}}

Broadcast.BroadcastStyle(::Type{<:NDArray}) = NDStyle()
Broadcast.BroadcastStyle(::NDStyle, ::HostStyle) = NDStyle()

Broadcast.broadcasted(::NDStyle, ::typeof(^), ::Irrational{:ℯ}, x) = Broadcast.broadcasted(
    exp,
    x,
)

# Rust checks the shapes, so the axes are never instantiated.
Broadcast.materialize(bc::Broadcasted{NDStyle}) = fuse(bc)
Base.copy(bc::Broadcasted{NDStyle}) = fuse(bc)
Broadcast.materialize!(::NDStyle, dest, bc::Broadcasted) = broadcast_into!(dest, bc)
Base.copyto!(dest::AbstractArray, bc::Broadcasted{NDStyle}) = broadcast_into!(dest, bc)

broadcast_into!(dest::NDArray, bc::Broadcasted) = fuse!(dest, bc)
broadcast_into!(dest, bc::Broadcasted) = dest .= Array(fuse(bc))

@generated function fuse(bc::Broadcasted)
    out = Lowering()
    T = lower!(out, bc, :bc)
    T === nothing && return :(unfused(bc))
    arrays, scalars = Expr(:tuple, out.arrays...), Expr(:tuple, out.scalars...)
    return :(
        queue_kernel(
            $(NDArray{T, out.rank}),
            $(kernel_text(out)),
            operands_in($arrays),
            $scalars,
        )
    )
end

@generated function fuse!(dest::NDArray{T}, bc::Broadcasted) where {T}
    out = Lowering()
    lower!(out, bc, :bc) === nothing && return :(run_unfused!(dest, bc))
    emit!(out, "convert,1", T)
    arrays, scalars = Expr(:tuple, out.arrays...), Expr(:tuple, out.scalars...)
    return :(queue_kernel!(dest, $(kernel_text(out)), operands_in($arrays, dest), $scalars))
end

@noinline queue_kernel(
    ::Type{R},
    text::Symbol,
    arrays::Tuple,
    scalars::Tuple,
) where {R} = @queue broadcast(text, arrays, scalars)::R

@noinline function queue_kernel!(dest::NDArray, text::Symbol, arrays::Tuple, scalars::Tuple)
    @queue broadcast_into(dest, text, arrays, scalars)::Nothing
    return dest
end

# The arrays as `NDArray`s. Plain ones are copied to the device of `like`.
operands_in(arrays::Tuple{Vararg{NDArray}}) = arrays
operands_in(arrays::Tuple{Vararg{NDArray}}, ::NDArray) = arrays
operands_in(arrays::Tuple) = operands_in(
    arrays,
    arrays[findfirst(x -> x isa NDArray, arrays)],
)

function operands_in(arrays::Tuple, like::NDArray)
    return map(
        x -> x isa NDArray ?
            x :
            NDArray(x isa Tuple ? collect(x) : x; device = device(like)),
        arrays,
    )
end

function check_same_size(f::Function, x::AbstractArray, others::Tuple)
    for other in others
        size(other) == size(x) && continue
        throw(DimensionMismatch(
            "$f needs arrays of one size, not $(size(x)) and $(size(other))",
        ))
    end
    return nothing
end

Base.map(f, x::ArrayOrGraph) = f.(x)

function Base.map(f, x::NDArray, y::AbstractArray, others::AbstractArray...)
    check_same_size(map, x, (y, others...))
    return f.(x, y, others...)
end

Base.map!(f, dest::NDArray, x::AbstractArray) = map_into!(f, dest, (x,))
Base.map!(f, dest::NDArray, x::AbstractArray, y::AbstractArray) = map_into!(f, dest, (x, y))

function map_into!(f, dest::NDArray, xs::Tuple)
    check_same_size(map!, dest, xs)
    return dest .= f.(xs...)
end

Base.clamp!(x::NDArray, low, high) = x .= clamp.(x, low, high)
