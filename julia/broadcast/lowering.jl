# Lowering the type of a dot expression to the text of a fused kernel, which
# `src/julia/expressions.rs` reads. This runs once for each type, as Julia compiles its use.

using Base.Broadcast: Broadcasted

# The numbers of arguments with which the engine knows each function, by the function's type.
const KERNELS = let
    unary = (
        (
            identity,
            float,
            real,
            conj,
            zero,
            one,
            inv,
            abs,
            abs2,
            sign,
            signbit,
            relu,
            sigmoid,
        )...,
        (gelu, swish, softplus)...,
        (iszero, isone, isnan, isinf, isfinite, !, ~, floor, ceil, trunc, round)...,
        (sqrt, cbrt, exp, exp2, exp10, expm1, log2, log10, log1p, deg2rad, rad2deg)...,
        (sin, cos, tan, asin, acos, sinh, cosh, tanh, asinh, acosh, atanh)...,
    )
    binary = (/, \, ^, div, fld, rem, mod, copysign, flipsign, hypot, ==, !=, <, <=, >, >=)
    groups = (
        unary => 1:1,
        binary => 2:2,
        (-, log, atan, leakyrelu) => 1:2,
        (clamp, ifelse, fma, muladd) => 3:3,
        (+, *, &, |, xor, min, max) => 1:typemax(Int),
    )
    IdDict{Any, UnitRange{Int}}(typeof(f) => counts for (fs, counts) in groups for f in fs)
end

is_element(@nospecialize(T)) = T isa DataType && T <: Element

# A kernel's words, and the code that takes its arrays and scalars out of the expression.
mutable struct Lowering
    const words::Vector{String}
    const arrays::Vector{Any}
    const scalars::Vector{Any}
    rank::Int
end

Lowering() = Lowering(String[], Any[], Any[], 0)

Base.@nospecializeinfer function emit!(out::Lowering, word::String, @nospecialize(T))
    is_element(T) || return nothing
    push!(out.words, string(word, ':', nameof(T)))
    return T
end

# Appends the operand of type `X` that `source` gives, as code or as a word of the kernel. Returns the
# type of its elements, or `nothing` if the engine cannot compute them.
Base.@nospecializeinfer function lower!(
    out::Lowering,
    @nospecialize(X),
    @nospecialize(source),
)
    isconcretetype(X) || return nothing
    if source isa String
        return emit!(out, source, X)
    elseif X <: Broadcasted
        types = collect(Any, fieldtypes(fieldtype(X, :args)))
        sources = Any[:($source.args[$index]) for index in eachindex(types)]
        return lower_call!(out, type_parameters(X)[3], types, sources)
    elseif X <: RefValue
        return eltype(X) <: Number ? lower!(out, eltype(X), :($source[])) : nothing
    elseif X <: Element
        push!(out.scalars, :($(X <: Integer ? Int64 : Float64)($source)))
        return emit!(out, "scalar", X)
    elseif X <: Union{AbstractArray, Tuple}
        push!(out.arrays, source)
        out.rank = max(out.rank, X <: Tuple ? 1 : ndims(X))
        return emit!(out, "array", eltype(X))
    end
    return nothing
end

Base.@nospecializeinfer function lower_call!(
    out::Lowering,
    @nospecialize(F),
    types::Vector{Any},
    sources::Vector{Any},
)
    count = length(types)
    if F <: Type
        count == 1 && lower!(out, types[1], sources[1]) !== nothing || return nothing
        return emit!(out, "convert,1", type_argument(F))
    elseif F === typeof(Base.literal_pow)
        count == 3 && types[1] === RefValue{typeof(^)} || return nothing
        return lower_literal_power!(out, types[2], sources[2], eltype(types[3]))
    elseif count == 2 && any(X -> X <: RefValue{<:Type}, types)
        return lower_conversion!(out, F, types, sources)
    end
    count in get(KERNELS, F, 1:0) || return nothing
    f, samples = only_instance(F), Any[]
    for (index, X) in enumerate(types)
        sample = lower_operand!(out, f, X, sources[index])
        sample === nothing && return nothing
        push!(samples, sample)
        # A function of any number of arguments is applied to two at a time.
        if index == count || (index > 1 && last(KERNELS[F]) > 3)
            T = emit!(out, string(nameof(f), ',', length(samples)), result_type(f, samples))
            T === nothing && return nothing
            samples = Any[one(T)]
        end
    end
    return typeof(samples[1])
end

# Like `lower!`, for an argument of `f`, and gives a value of the elements' type.
Base.@nospecializeinfer function lower_operand!(
    out::Lowering,
    @nospecialize(f),
    @nospecialize(X),
    @nospecialize(source),
)
    if X <: Irrational &&
            isconcretetype(X) &&
            f isa Union{map(typeof, (+, -, *, /, \, ^))...}
        push!(out.scalars, :(Float64($source)))
        emit!(out, "irrational", Float64)
        return π
    end
    T = lower!(out, X, source)
    return T === nothing ? nothing : one(T)
end

Base.@nospecializeinfer function lower_literal_power!(
    out::Lowering,
    @nospecialize(X),
    @nospecialize(source),
    @nospecialize(V),
)
    T = lower!(out, X, source)
    T !== nothing && V <: Val && isconcretetype(V) || return nothing
    power = type_parameters(V)[1]
    power isa Int && abs(power) <= typemax(Int32) || return nothing
    return emit!(
        out,
        "literal_pow,$power",
        result_type(Base.literal_pow, Any[^, one(T), V()]),
    )
end

# `round.(Int32, x)`, `convert.(Float32, x)`, `x .% UInt8` and their like.
Base.@nospecializeinfer function lower_conversion!(
    out::Lowering,
    @nospecialize(F),
    types::Vector{Any},
    sources::Vector{Any},
)
    wraps = F === typeof(rem)
    wraps ||
        F <: Union{map(typeof, (convert, round, floor, ceil, trunc))...} ||
        return nothing
    target, value = wraps ? (2, 1) : (1, 2)
    types[target] <: RefValue || return nothing
    T, S = type_argument(eltype(types[target])), lower!(out, types[value], sources[value])
    is_element(T) && S !== nothing && !(wraps && T === Bool) || return nothing
    samples = wraps ? Any[one(S), T] : Any[T, one(S)]
    name = wraps ? :identity : nameof(only_instance(F))
    return emit!(out, "$name,1", result_type(only_instance(F), samples))
end

# `T`, given `Type{T}`.
type_argument(@nospecialize(X)) = X isa DataType && X <: Type && !isconcretetype(X) ?
    type_parameters(X)[1] :
    nothing

# The type of `f(samples...)`, or `nothing` if Base has no such method. Inference is not allowed
# while code is being generated, and each of these functions has one type for all values.
Base.@nospecializeinfer function result_type(@nospecialize(f), samples::Vector{Any})
    if f === ifelse && samples[1] isa Bool
        return promote_type(typeof(samples[2]), typeof(samples[3]))
    end
    try
        return typeof(f(samples...))
    catch e
        e isa InterruptException && rethrow()
        return nothing
    end
end

kernel_text(out::Lowering) = QuoteNode(Symbol(join(out.words, ' ')))
