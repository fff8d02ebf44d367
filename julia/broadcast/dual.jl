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

annul(product::Real, factor::Real) = isnan(product) && iszero(factor) ?
    zero(product) :
    product

log_or_nan(x::Real) = x < 0 ? oftype(x, NaN) : log(x)

# Julia's words for those of the engine's table, where they are not the same in lower case.
const SPELLINGS = Dict{Symbol, Any}(
    pairs((Add = :+, Sub = :-, Neg = :-, Mul = :*, Div = :/, Pow = :^, Atan2 = :atan))...,
    pairs((Select = :ifelse, Lt = :<, Le = :<=, RoundEven = :round))...,
    pairs((LN_2 = log(2), LN_10 = log(10)))...,
)

in_julia(x) = x
in_julia(name::Symbol) = get(SPELLINGS, name, Symbol(lowercase(string(name))))
in_julia(x::Expr) = Expr(x.head, map(in_julia, x.args)...)

# The engine's differentiable functions that Base has too, as pairs of a call and its derivatives.
function engine_derivatives()
    path = joinpath(dirname(dirname(@__DIR__)), "src", "kernels", "expr", "functions.rs")
    include_dependency(path)
    entries = eachmatch(r"^ +(\w+\(.*\)): \w+ => (\[.+\]);"m, read(path, String))
    rules = [
        in_julia(Meta.parse(entry[1])) => in_julia(Meta.parse(replace(
            entry[2],
            "Log(" => "log_or_nan(",
        )))
        for entry in entries
    ]
    is_known(f) = f in (:relu, :sigmoid) ||
        Base.isexported(Base, f) && f ∉ (:ifelse, :copysign)
    return filter(rule -> is_known(rule[1].args[1]), rules)
end

for (call, partials) in (
        engine_derivatives()...,
        :(mod(a, b)) => :([dy, -dy * fld(a, b)]),
        :(mod2pi(x)) => :([dy]),
        :(exp10(x)) => :([dy * y * log(10)]),
        :(deg2rad(x)) => :([deg2rad(dy)]),
        :(rad2deg(x)) => :([rad2deg(dy)]),
        :(sind(x)) => :([deg2rad(dy) * cosd(x)]),
        :(cosd(x)) => :([-deg2rad(dy) * sind(x)]),
        :(sinpi(x)) => :([dy * π * cospi(x)]),
        :(cospi(x)) => :([-dy * π * sinpi(x)]),
        :(tanpi(x)) => :([dy * π * (1 + y * y)]),
        :(sinc(x)) => :([dy * cosc(x)]),
        :(cosc(x)) => :([-dy * (iszero(x) ? π^2 / 3 : π^2 * sinc(x) + 2y / x)]),
        :(fourthroot(x)) => :([dy / (4 * y^3)]),
        :(significand(x)) => :([dy * y / x]),
        :(nextfloat(x)) => :([dy]),
        :(prevfloat(x)) => :([dy]),
    )
    f, names = call.args[1], call.args[2:end]
    duals = [Symbol(:dual_, name) for name in names]
    # A constant's slope stays zero even where the derivative is infinite.
    terms = map(duals, partials.args) do dual, partial
        :(
            let dy = $dual.slope
                iszero(dy) ? dy : convert(T, $partial)
            end
        )
    end
    name = f in (:relu, :sigmoid) ? f : :(Base.$f)
    @eval function $name($((:($dual::Dual{T}) for dual in duals)...)) where {T <:
        AbstractFloat}
        $((:($name = $dual.value) for (name, dual) in zip(names, duals))...)
        y = $call
        return Dual{T}(y, +($(terms...)), min($((:($dual.origin) for dual in duals)...)))
    end
end

# `y`, which changes `derivative` times as fast as `x`.
function chain(y::AbstractFloat, x::Dual, derivative::Real)
    return Dual(y, oftype(y, annul(x.slope * derivative, x.slope)), x.origin)
end

Base.:^(x::Dual, n::Integer) = chain(x.value^n, x, iszero(n) ? 0 : n * x.value^(n - 1))
Base.ldexp(x::Dual, n::Integer) = chain(ldexp(x.value, n), x, ldexp(one(x.value), n))
Base.rem2pi(x::Dual, mode::RoundingMode) = chain(rem2pi(x.value, mode), x, 1)
Base.sincospi(x::Dual) = (sinpi(x), cospi(x))
Base.frexp(x::Dual) = (n = frexp(x.value)[2]; (ldexp(x, -n), n))
Base.float(x::Dual) = x

function Base.round(x::Dual{T}, mode::RoundingMode = RoundNearest; options...) where {T}
    return Dual{T}(round(x.value, mode; options...))
end

function Base.div(a::Dual{T}, b::Dual{T}, mode::RoundingMode) where {T <: AbstractFloat}
    return Dual{T}(div(a.value, b.value, mode))
end

for f in (:hypot, :atan)
    @eval Base.$f(a::Dual, b::Dual) = $f(promote(a, b)...)
    @eval Base.$f(a::Dual, b::PlainReal) = $f(promote(a, b)...)
    @eval Base.$f(a::PlainReal, b::Dual) = $f(promote(a, b)...)
end

for f in (:round, :floor, :ceil, :trunc)
    @eval Base.$f(::Type{I}, x::Dual) where {I <: Integer} = $f(I, x.value)
end

for f in (:(==), :<, :<=, :isless)
    @eval Base.$f(a::Dual, b::Dual) = $f(a.value, b.value)
end

for f in (:isnan, :isinf, :isfinite, :isinteger, :signbit, :eps, :exponent)
    @eval Base.$f(x::Dual) = $f(x.value)
end

for f in (:eps, :floatmin, :floatmax, :typemin, :typemax)
    @eval Base.$f(::Type{Dual{T}}) where {T} = Dual{T}($f(T))
end
