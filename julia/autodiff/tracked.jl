# Tracked numbers, on which a `forward` runs again to give its gradient. They act as floats do, but
# nothing turns one that depends on an input into a plain float.
#
# For a second derivative the value is a tracked number too, on the tape of the outer gradient.

struct Tracked{T <: AbstractFloat} <: AbstractFloat
    value::T
    place::Place

    Tracked{T}(value::Real, place::Place) where {T} = new{T}(value, place)
end

Tracked(value::T, place::Place) where {T <: AbstractFloat} = Tracked{T}(value, place)

const HardwareFloat = Union{Float16, Float32, Float64}

# How many tracked numbers lie inside each other, and the float in the middle.
nesting(::Type) = 0
nesting(::Type{Tracked{T}}) where {T} = nesting(T) + 1
plain_type(::Type{T}) where {T} = T
plain_type(::Type{Tracked{T}}) where {T} = plain_type(T)

tracked_type(::Type{T}, depth::Int) where {T} = depth == 0 || !(T <: AbstractFloat) ?
    T :
    Tracked{tracked_type(T, depth - 1)}

# The type of the slopes of a `Tracked{T}`.
slope_type(::Type) = Float64
slope_type(::Type{Tracked{T}}) where {T} = Tracked{slope_type(T)}

primal(x::Tracked) = x.value
stop_gradient(x::Tracked) = stop_gradient(x.value)

tape_of(x::Tracked{T}) where {T} = x.place === NOWHERE ?
    nothing :
    tape_of(slope_type(T), x.place)

# Whether some gradient depends on `x`.
is_live(::Real) = false
is_live(x::Tracked) = tape_of(x) !== nothing || is_live(x.value)

is_fixed_at(x::Tracked, value::Int) = x.place === NOWHERE && is_fixed_at(x.value, value)

@inline function slope_from(x::Tracked{T}, rule) where {T}
    S = slope_type(T)
    return x.place === NOWHERE ? zero(S) : convert(S, rule(one(S)))
end

@inline function chain(y::T, (x, rule)::Tuple{Tracked{T}, Any}) where {T}
    slope = slope_from(x, rule)
    return Tracked{T}(y, enter(x.place, slope, NOWHERE, slope))
end

@inline function chain(y::T, (a, by_a)::Tuple{Tracked{T}, Any}, (b, by_b)::Tuple) where {T}
    return Tracked{T}(y, enter(a.place, slope_from(a, by_a), b.place, slope_from(b, by_b)))
end

@inline function chain(y::T, a::Tuple{Tracked{T}, Any}, b::Tuple, c::Tuple) where {T}
    return chain(y, (chain(y, a, b), identity), c)
end

## Conversions

# The value of a tracked number would go where the gradient cannot follow it.
struct Escape <: Exception
    what::String
end

Base.showerror(io::IO, e::Escape) = print(
    io,
    "a number that depends on an input is ",
    e.what,
)

@noinline refuse_plain(T::Type) = throw(Escape(
    "converted to a plain $(plain_type(T)), as when it is stored in an array of that type (make " *
        "temporaries with `similar` or `zeros(eltype(y), …)`) or passed to C",
))

Tracked{T}(
    x::Union{Integer, HardwareFloat, BigFloat, AbstractIrrational},
) where {T} = Tracked{T}(T(x), NOWHERE)
Tracked{T}(x::Rational{S}) where {T, S} = Tracked{T}(T(x), NOWHERE)
Tracked{T}(x::Tracked{T}) where {T <: AbstractFloat} = x

function Tracked{T}(x::Tracked{S}) where {T, S}
    nesting(S) == nesting(T) && return Tracked{T}(T(x.value), x.place)
    nesting(S) < nesting(T) && return Tracked{T}(T(x), NOWHERE)
    return tape_of(x) === nothing ? Tracked{T}(x.value) : refuse_plain(T)
end

# `Float32(x)` is a computation, which the gradient follows. `convert` is what storing does.
for F in uniontypes(HardwareFloat)
    @eval Base.$(nameof(F))(x::Tracked) = Tracked($F(x.value), x.place)
    @eval Base.convert(::Type{$F}, x::Tracked) = is_live(x) ?
        refuse_plain($F) :
        $F(stop_gradient(x))
    @eval Base.copysign(x::$F, y::Tracked) = copysign(x, y.value)
    @eval Base.flipsign(x::$F, y::Tracked) = flipsign(x, y.value)
end

for I in (Bool, Integer, BitInteger_types...)
    @eval Base.$(nameof(I))(x::Tracked) = $I(x.value)
end

function Base.promote_rule(::Type{Tracked{T}}, ::Type{Tracked{S}}) where {T, S}
    nesting(T) == nesting(S) && return Tracked{promote_type(T, S)}
    return nesting(T) > nesting(S) ? Tracked{promote_type(T, Tracked{S})} : Union{}
end

function Base.promote_rule(::Type{Tracked{T}}, ::Type{S}) where {T, S <:
    Union{Integer, HardwareFloat}}
    return Tracked{promote_type(T, S)}
end

# A table would hand one number's result to another of the same value, with the wrong gradient.
function Base.hash(x::Tracked, seed::UInt)
    is_live(x) && throw(Escape("used as the key of a dictionary or set"))
    return hash(x.value, seed)
end

Base.rationalize(::Type{T}, x::Tracked, tol::Real) where {T <: Integer} = is_live(x) ?
    throw(Escape("made a Rational")) :
    rationalize(T, stop_gradient(x), stop_gradient(tol))

# Base has methods of its own for `Bool` and any float.
for f in (:round, :floor, :ceil, :trunc)
    @eval Base.$f(::Type{Bool}, x::Tracked) = $f(Bool, x.value)
end

tofloat(x::Tracked) = tofloat(x.value)
Base.show(io::IO, x::Tracked) = show(io, x.value)
decompose(x::Tracked) = decompose(x.value)
Base.precision(::Type{Tracked{T}}; options...) where {T} = precision(T; options...)
Base.maxintfloat(::Type{Tracked{T}}) where {T} = Tracked{T}(maxintfloat(T))
Base.widen(::Type{Tracked{T}}) where {T} = Tracked{promote_type(T, Float64)}

## Arithmetic that a rule of `rules.jl` does not cover

@inline Base.literal_pow(::typeof(^), x::Tracked, ::Val{2}) = x * x
@inline Base.literal_pow(::typeof(^), x::Tracked, ::Val{3}) = x * x * x

# Libraries skip work on zeros and ones: `A \ b` reads only the diagonal of a matrix that has zeros
# elsewhere. That would lose the gradient by those zeros, so to a library a number that may move is
# never exactly zero or one. The operator's own code gets the answer of its first run.
Base.iszero(x::Tracked) = x == 0 && !(is_live(x) && is_asked_by_library())
Base.isone(x::Tracked) = x == 1 && !(is_live(x) && is_asked_by_library())

# For an address in a backtrace: whether the code there is a library's, or `nothing` if it only passes
# a question on, as `all` does.
const ASKERS = Dict{Any, Union{Nothing, Bool}}()

@noinline function is_asked_by_library()
    for address in backtrace()
        answer = @lock TAPES_LOCK get!(() -> asker_at(address), ASKERS, address)
        answer === nothing || return answer
    end
    return false
end

function asker_at(@nospecialize(address))
    for frame in StackTraces.lookup(address)
        file = string(frame.file)
        (frame.from_c || is_own_file(file)) && continue
        is_library_file(file) || return false
        (isabspath(file) || basename(file) == "complex.jl") && return true
    end
    return nothing
end

## Random numbers, which are those of the first run

for draw in (:randn, :randexp)
    @eval Random.$draw(rng::Random.AbstractRNG, ::Type{Tracked{T}}) where {T} = Tracked{T}(
        Random.$draw(rng, T),
    )
    @eval function Random.$(Symbol(draw, :!))(
        rng::Random.AbstractRNG,
        a::Array{Tracked{T}},
    ) where {T}
        return a .= Random.$(Symbol(draw, :!))(rng, similar(a, T))
    end
end

const UniformTracked{T} = Random.SamplerTrivial{CloseOpen01{Tracked{T}}}

Base.rand(rng::Random.AbstractRNG, ::UniformTracked{T}) where {T} = Tracked{T}(Base.rand(
    rng,
    T,
))

function Random.rand!(
    rng::Random.AbstractRNG,
    a::Array{Tracked{T}},
    ::UniformTracked{T},
) where {T}
    return a .= Random.rand!(rng, similar(a, T))
end
