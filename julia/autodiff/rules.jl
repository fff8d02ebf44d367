# The derivatives of scalar functions, for dual and tracked numbers alike. Each of the two types has a
# method `chain(y, (x, rule)...)`, which gives the number of value `y` that changes by `rule(dx)` when
# the operand `x` changes by `dx`.

annul(product::Real, factor::Real) = isnan(product) && factor == 0 ? zero(product) : product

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

const SCALAR_RULES = [
    engine_derivatives()...,
    :(muladd(a, b, c)) => :([dy * b, dy * a, dy]),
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
    :(cosc(x)) => :([-dy * (x == 0 ? π^2 / 3 : π^2 * sinc(x) + 2y / x)]),
    :(fourthroot(x)) => :([dy / (4 * y^3)]),
    :(significand(x)) => :([dy * y / x]),
    :(nextfloat(x)) => :([dy]),
    :(prevfloat(x)) => :([dy]),
]

for D in (:Dual, :Tracked), (call, partials) in SCALAR_RULES
    f, names = call.args[1], call.args[2:end]
    numbers = [Symbol(:number_, name) for name in names]
    parameters = [:($number::$D{T}) for number in numbers]
    terms = [:(($x, dy -> $partial)) for (x, partial) in zip(numbers, partials.args)]
    name = f in (:relu, :sigmoid) ? f : :(Base.$f)
    @eval function $name($(parameters...)) where {T <: AbstractFloat}
        $((:($name = $number.value) for (name, number) in zip(names, numbers))...)
        y = convert(T, $call)
        return chain(y, $(terms...))
    end
end

for D in (:Dual, :Tracked)
    @eval begin
        function Base.:^(x::$D, n::Integer)
            return chain(
                x.value^n,
                (x, dy -> iszero(n) ? zero(dy) : dy * n * x.value^(n - 1)),
            )
        end
        Base.ldexp(x::$D, n::Integer) = chain(ldexp(x.value, n), (x, dy -> ldexp(dy, n)))
        Base.rem2pi(x::$D, mode::RoundingMode) = chain(rem2pi(x.value, mode), (x, identity))
        Base.sincos(x::$D) = (sin(x), cos(x))
        Base.sincospi(x::$D) = (sinpi(x), cospi(x))
        Base.frexp(x::$D) = (n = frexp(x.value)[2]; (ldexp(x, -n), n))
        Base.sign(x::$D{T}) where {T} = $D{T}(sign(x.value))

        function Base.div(a::$D{T}, b::$D{T}, mode::RoundingMode) where {T <: AbstractFloat}
            return $D{T}(div(a.value, b.value, mode))
        end
    end
    # Base has methods of its own for these modes and any float.
    for Mode in (
            RoundingMode,
            typeof.((RoundNearestTiesAway, RoundNearestTiesUp, RoundFromZero))...,
        )
        @eval function Base.round(x::$D{T}, mode::$Mode; options...) where {T}
            return $D{T}(round(x.value, mode; options...))
        end
    end
    @eval Base.round(x::$D; options...) = round(x, RoundNearest; options...)
    for f in (:hypot, :atan)
        @eval Base.$f(a::$D, b::$D) = $f(promote(a, b)...)
        @eval Base.$f(a::$D, b::PlainReal) = $f(promote(a, b)...)
        @eval Base.$f(a::PlainReal, b::$D) = $f(promote(a, b)...)
    end
    for f in (:round, :floor, :ceil, :trunc, :unsafe_trunc)
        @eval Base.$f(::Type{I}, x::$D) where {I <: Integer} = $f(I, x.value)
    end
    for f in (:(==), :<, :<=, :isless)
        @eval Base.$f(a::$D, b::$D) = $f(a.value, b.value)
    end
    for f in (:isnan, :isinf, :isfinite, :isinteger, :signbit, :eps, :exponent)
        @eval Base.$f(x::$D) = $f(x.value)
    end
    for f in (:eps, :floatmin, :floatmax, :typemin, :typemax)
        @eval Base.$f(::Type{$D{T}}) where {T} = $D{T}($f(T))
    end
end
