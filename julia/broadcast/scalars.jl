# A 0-dimensional `NDArray` acts like a number. Its arithmetic is queued, and a comparison waits.
# Base's `+`, `-`, and `*` and `/` with a number, reach the other ranks through broadcasting.

const NDScalar = NDArray{<:Any, 0}

for f in (
        :+,
        :-,
        :*,
        :/,
        :\,
        :^,
        :div,
        :fld,
        :rem,
        :mod,
        :min,
        :max,
        :hypot,
        :atan,
        :copysign,
    )
    @eval begin
        Base.$f(a::NDScalar, b::Number) = broadcast($f, a, b)
        Base.$f(a::Number, b::NDScalar) = broadcast($f, a, b)
        Base.$f(a::NDScalar, b::NDScalar) = broadcast($f, a, b)
    end
end

for f in (:+, :-)
    @eval Base.$f(a::NDScalar, b::Array{<:Number, 0}) = broadcast($f, a, b)
    @eval Base.$f(a::Array{<:Number, 0}, b::NDScalar) = broadcast($f, a, b)
end

Base.:*(a::NDScalar, b::AbstractArray) = a .* b
Base.:*(a::AbstractArray, b::NDScalar) = a .* b
Base.:/(a::AbstractArray, b::NDScalar) = a ./ b
Base.:\(a::NDScalar, b::AbstractArray) = a .\ b

for f in (
        (:-, :inv, :abs, :abs2, :sign, :sqrt, :cbrt, :exp, :exp2, :exp10, :expm1)...,
        (:log, :log2, :log10, :log1p, :sin, :cos, :tan, :asin, :acos, :atan)...,
        (:sinh, :cosh, :tanh, :asinh, :acosh, :atanh, :floor, :ceil, :trunc)...,
        (:sinpi, :cospi)...,
    )
    @eval Base.$f(x::NDScalar) = broadcast($f, x)
end

Base.sincos(x::NDScalar) = (sin(x), cos(x))
Base.one(x::NDScalar) = fill!(similar(x), 1)
Base.round(x::NDScalar; options...) = round.(x; options...)
Base.clamp(x::NDScalar, low, high) = clamp.(x, low, high)

# A conversion reads the value as `x[]` does: it waits, and would lose a gradient, so it refuses one.
(::Type{T})(x::NDScalar) where {T <: Real} = T(x[])
Base.convert(::Type{T}, x::NDScalar) where {T <: Real} = convert(T, x[])

for f in (:round, :floor, :ceil, :trunc)
    @eval Base.$f(::Type{T}, x::NDScalar) where {T <: Real} = $f(T, x[])
end

function Base.round(::Type{T}, x::NDScalar, mode::RoundingMode) where {T <: Real}
    return round(T, x[], mode)
end

# A comparison has no gradient, so it may read an array that is being differentiated.
compared(x::NDScalar) = read_values(x; constant = true)[]

Base.:(==)(a::NDScalar, b::Number) = guard_shortcut(compared(a) == b, a)
Base.:(==)(a::Number, b::NDScalar) = b == a

for f in (:<, :<=, :isless)
    @eval Base.$f(a::NDScalar, b::Number) = $f(compared(a), b)
    @eval Base.$f(a::Number, b::NDScalar) = $f(a, compared(b))
    @eval Base.$f(a::NDScalar, b::NDScalar) = $f(compared(a), compared(b))
end

Base.isapprox(a::NDScalar, b::Number; options...) = isapprox(compared(a), b; options...)
Base.isapprox(a::Number, b::NDScalar; options...) = isapprox(a, compared(b); options...)

for f in (:isnan, :isinf, :isfinite)
    @eval Base.$f(x::NDScalar) = $f(compared(x))
end
