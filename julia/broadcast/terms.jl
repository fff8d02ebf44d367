# The values of a trace, and the kernel that is written as they are computed.

# A number that only the kernel will know. It is the kernel's value with this index.
struct Term
    type::DataType
    index::Int
end

# A tuple or an immutable struct that has such a number among its fields.
struct Holder
    type::DataType
    fields::Vector{Any}
end

# The two sides of a branch, where their types differ.
struct Either
    condition::Term
    yes::Any
    no::Any
end

# The fields that lead from a dot expression to one of its arrays or numbers.
struct FieldPath
    steps::Vector{Int}
end

# The function is beyond a trace, and will run in Julia.
struct Untraceable <: Exception end

mutable struct Trace
    # Its arrays are paths, and its scalars are paths or constants.
    const kernel::Lowering
    const constants::IdDict{Any, Term}
    terms::Int
    # The condition under which the present code runs, if it does not always.
    reached::Union{Nothing, Term}
    steps::Int
    branches::Int
end

Trace() = Trace(Lowering(), IdDict{Any, Term}(), 0, nothing, 0, 0)

const MOST_TERMS = 400
const MOST_BRANCHES = 32

@nospecialize

is_symbolic(x) = x isa Term || x isa Holder || x isa Either
traced_type(x) = x isa Term || x isa Holder ? x.type : typeof(x)

function name_value!(trace::Trace, T::DataType)
    trace.terms < MOST_TERMS || throw(Untraceable())
    push!(trace.kernel.words, "let")
    return Term(T, (trace.terms += 1) - 1)
end

function new_input!(trace::Trace, word::String, T::DataType, source)
    push!(word == "array" ? trace.kernel.arrays : trace.kernel.scalars, source)
    emit!(trace.kernel, word, T)
    return name_value!(trace, T)
end

function as_term!(trace::Trace, x)
    x isa Term && return x
    x isa Element || throw(Untraceable())
    return get!(() -> new_input!(trace, "scalar", typeof(x), x), trace.constants, x)
end

# The type under which `x` would stand in a dot expression, and `x` as an operand of the kernel.
function as_operand!(trace::Trace, x)
    x isa Term || x isa Element || return RefValue{Typeof(x)}, x
    term = as_term!(trace, x)
    return term.type, "value,$(term.index)"
end

# `f(args...)` as a step of the kernel, or `nothing` if the engine does not know it.
function kernel_call!(trace::Trace, f, args::Vector{Any})
    is_known = f isa Type ||
        f === convert ||
        f === Base.literal_pow ||
        haskey(KERNELS, typeof(f))
    is_plain(x) = x isa Union{Term, Element, Type, Val, Function}
    is_known && all(is_plain, args) || return nothing
    operands, step = Any[as_operand!(trace, x) for x in args], Lowering()
    T = lower_call!(
        step,
        Typeof(f),
        Any[x[1] for x in operands],
        Any[x[2] for x in operands]
    )
    T === nothing && return nothing
    reached = trace.reached
    reached === nothing || push!(trace.kernel.words, "value,$(reached.index):Bool", "when")
    append!(trace.kernel.words, step.words)
    return name_value!(trace, T)
end

function holder_of(T::DataType, fields::Vector{Any})
    any(is_symbolic, fields) && return Holder(T, fields)
    return T <: Tuple ? (fields...,) : new_struct(T, fields)
end

tuple_of(items::Vector{Any}) = holder_of(
    Tuple{Any[traced_type(x) for x in items]...},
    items,
)

fields_of(x) = x isa Holder ? x.fields : Any[getfield(x, i) for i in 1:nfields(x)]

# The value that is `yes` where `condition` holds, and `no` elsewhere.
function merged!(trace::Trace, condition::Term, yes, no)
    yes === no && return yes
    T = traced_type(yes)
    if T === traced_type(no) && is_element(T)
        return kernel_call!(trace, ifelse, Any[condition, yes, no])
    elseif T === traced_type(no) && T <: Tuple
        pairs = zip(fields_of(yes), fields_of(no))
        fields = Any[merged!(trace, condition, a, b) for (a, b) in pairs]
        any(x -> x isa Either, fields) || return tuple_of(fields)
    end
    return Either(condition, yes, no)
end

# Follows `side(true)` where `condition` holds and `side(false)` elsewhere. Neither fails in the
# other's place.
function both_sides!(side, trace::Trace, condition::Term)
    (trace.branches += 1) <= MOST_BRANCHES || throw(Untraceable())
    outer, results = trace.reached, Any[]
    for holds in (true, false)
        own = holds ? condition : kernel_call!(trace, !, Any[condition])
        trace.reached = outer === nothing ? own : kernel_call!(trace, &, Any[outer, own])
        push!(results, side(holds))
        trace.reached = outer
    end
    return merged!(trace, condition, results[1], results[2])
end

@specialize
