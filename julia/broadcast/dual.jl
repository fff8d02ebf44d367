# Dual numbers, which give the slope of a function that only Julia knows. What they lack is a
# `MethodError`, so a function cannot turn one into a float and lose the slope.

struct Dual{T <: AbstractFloat} <: Real
    value::T
    slope::T
    # The earliest element that it depends on, which shows up a function that remembers elements.
    origin::Int
end

const PlainReal = Union{Integer, AbstractFloat, Rational, AbstractIrrational}

unit_slope(x::AbstractFloat, origin::Int = 0) = Dual(x, one(x), origin)
primal(x::Dual) = x.value
primal(x::Real) = x
slope(x::Dual) = x.slope
slope(::Real) = false
origin(x::Dual) = x.origin
origin(::Real) = typemax(Int)

Dual{T}(x::Union{Dual, PlainReal}) where {T} = Dual{T}(primal(x), slope(x), origin(x))

Base.promote_rule(::Type{Dual{T}}, ::Type{Dual{S}}) where {T, S} = Dual{promote_type(T, S)}
Base.promote_rule(::Type{Dual{T}}, ::Type{S}) where {T, S <: PlainReal} = Dual{promote_type(
    T,
    S,
)}

stop_gradient(x::Dual) = x.value

# A constant's slope stays zero even where the derivative is infinite.
@inline function chain(y::T, terms::Tuple{Dual{T}, Any}...) where {T}
    slopes = map(
        ((x, rule),) -> iszero(x.slope) ? x.slope : convert(T, rule(x.slope)),
        terms,
    )
    return Dual{T}(y, +(slopes...), min(map(term -> term[1].origin, terms)...))
end

Base.float(x::Dual) = x
