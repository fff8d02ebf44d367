# Complex functions of tracked numbers. Base answers on an axis with formulas that have the value but
# not the slope, so each function takes its slope from its complex derivative.

const TrackedComplex{T} = Complex{Tracked{T}}

primal(z::TrackedComplex) = Complex(z.re.value, z.im.value)

# The number of value `y` that changes `slope` times as fast as `z`.
function holomorphic(y::Complex, (; re, im)::TrackedComplex{T}, slope::Complex) where {T}
    a, b = reim(slope)
    return Complex(
        chain(T(real(y)), (re, d -> d * a), (im, d -> -d * b)),
        chain(T(imag(y)), (re, d -> d * b), (im, d -> d * a)),
    )
end

for (f, slope) in pairs((
        exp = :y,
        exp2 = :(y * log(2)),
        exp10 = :(y * log(10)),
        expm1 = :(exp(z)),
        log = :(inv(z)),
        log1p = :(inv(1 + z)),
        sqrt = :(inv(2y)),
        cis = :(im * y),
        cispi = :(im * y * π),
        sin = :(cos(z)),
        cos = :(-sin(z)),
        tan = :(1 + y^2),
        sinpi = :(cospi(z) * π),
        cospi = :(-sinpi(z) * π),
        sinc = :(cosc(z)),
        sinh = :(cosh(z)),
        cosh = :(sinh(z)),
        tanh = :(1 - y^2),
        asin = :(inv(cos(y))),
        acos = :(-inv(sin(y))),
        atan = :(inv(1 + z^2)),
        asinh = :(inv(cosh(y))),
        acosh = :(inv(sinh(y))),
        atanh = :(inv(1 - z^2)),
    ))
    @eval function Base.$f(number::TrackedComplex{T}) where {T <: AbstractFloat}
        z = primal(number)
        y = $f(z)
        return holomorphic(y, number, $slope)
    end
end

Base.sincospi(z::TrackedComplex{T}) where {T <: AbstractFloat} = (sinpi(z), cospi(z))

function complex_power(z::TrackedComplex, p::TrackedComplex)
    z == 0 || return exp(p * log(z))
    base, power = primal(z), primal(p)
    return p == 0 ? one(z) : holomorphic(base^power, z, power * base^(power - 1))
end

Base.:^(z::TrackedComplex{T}, p::TrackedComplex{T}) where {T <:
    AbstractFloat} = complex_power(z, p)
Base.:^(z::TrackedComplex{T}, p::Tracked{T}) where {T <: AbstractFloat} = z^complex(p)
Base.:^(z::Tracked{T}, p::TrackedComplex{T}) where {T <: AbstractFloat} = complex(z)^p
