# Running a scalar function's lowered code on terms, down to the functions that the engine knows.
#
# Methods are chosen by the real element types, so the kernel computes what Julia would. Whatever
# reads or changes mutable state, or throws, is `Untraceable`.

const MOST_STEPS = 20_000
const DEEPEST_CALL = 100

# One call of a method.
struct Frame
    code::Vector{Any}
    parameters::Vector{Any}
    slots::Vector{Any}
    values::Vector{Any}
    depth::Int
end

struct Unassigned end

@nospecialize

function trace_call!(trace::Trace, f, args::Vector{Any}, depth::Int)
    depth < DEEPEST_CALL || throw(Untraceable())
    call = Any[f, args...]
    index = findfirst(x -> x isa Either, call)
    if index !== nothing
        (; condition, yes, no) = call[index]::Either
        return both_sides!(trace, condition) do holds
            own = setindex!(copy(call), holds ? yes : no, index)
            return trace_call!(trace, own[1], own[2:end], depth)
        end
    end
    f isa Builtin && return trace_builtin!(trace, f, args, depth)
    # A kernel has no step that hides a value from the gradient.
    f === stop_gradient && throw(Untraceable())
    types = Any[is_symbolic(x) ? traced_type(x) : Typeof(x) for x in call]
    if !any(is_symbolic, call)
        is_known = haskey(KERNELS, typeof(f)) && all(x -> x isa Element, args)
        (is_known || inferred_state_use(f, Tuple{types[2:end]...}) == STATELESS) &&
            return constant_call(f, args)
    elseif f !== ifelse
        term = kernel_call!(trace, f, args)
        term === nothing || return term
    end
    return trace_method!(trace, Tuple{types...}, call, depth)
end

function constant_call(f, args::Vector{Any})
    result = attempt(() -> Some{Any}(invokelatest(f, args...)))
    return result isa Thrown ? throw(Untraceable()) : something(result)
end

function trace_method!(trace::Trace, signature::Type, call::Vector{Any}, depth::Int)
    method, parameters = something(method_for(signature), (nothing, nothing))
    lowered = method === nothing ? nothing : lowered_code(method)
    lowered === nothing && throw(Untraceable())
    (code, names), count = lowered, argument_count(method)
    takes_varargs(method) && (call = Any[call[1:(count - 1)]..., tuple_of(call[count:end])])
    slots = copyto!(Any[Unassigned() for _ in names], call)
    values = Any[Unassigned() for _ in code]
    return trace_from!(trace, Frame(code, parameters, slots, values, depth + 1), 1)
end

# What the method returns when it goes on at the statement `at`.
function trace_from!(trace::Trace, frame::Frame, at::Int)
    while (trace.steps += 1) < MOST_STEPS
        statement = frame.code[at]
        if statement isa ReturnNode
            return value_of!(trace, frame, statement.val)
        elseif statement isa GotoNode
            at = statement.label
        elseif statement isa GotoIfNot
            condition = value_of!(trace, frame, statement.cond)
            traced_type(condition) === Bool || break
            condition isa Term &&
                return fork!(trace, frame, condition, at + 1, statement.dest)
            at = condition::Bool ? at + 1 : statement.dest
        else
            frame.values[at] = value_of!(trace, frame, statement)
            at += 1
        end
    end
    return throw(Untraceable())
end

function fork!(trace::Trace, frame::Frame, condition::Term, yes::Int, no::Int)
    (; code, parameters, slots, values, depth) = frame
    return both_sides!(trace, condition) do holds
        own = Frame(code, parameters, copy(slots), copy(values), depth)
        return trace_from!(trace, own, holds ? yes : no)
    end
end

function value_of!(trace::Trace, frame::Frame, x)
    x isa SSAValue && return frame.values[x.id]
    x isa QuoteNode && return x.value
    x isa GlobalRef && return constant_field(x.mod, x.name)
    x isa NewvarNode && return frame.slots[x.slot.id] = Unassigned()
    if x isa SlotNumber
        return frame.slots[x.id] isa Unassigned ? throw(Untraceable()) : frame.slots[x.id]
    end
    x isa Expr || return x
    x.head in (:meta, :inbounds, :inline, :noinline, :loopinfo) && return nothing
    x.head === :boundscheck && return true
    if x.head === :static_parameter && !(frame.parameters[x.args[1]] isa TypeVar)
        return frame.parameters[x.args[1]]
    elseif x.head === :(=) && x.args[1] isa SlotNumber
        return frame.slots[x.args[1].id] = value_of!(trace, frame, x.args[2])
    end
    x.head in (:call, :new, :splatnew) || throw(Untraceable())
    head, args... = Any[value_of!(trace, frame, arg) for arg in x.args]
    x.head === :call && return trace_call!(trace, head, args, frame.depth)
    (ismutabletype(head) || any(x -> x isa Either, args)) && throw(Untraceable())
    fields = x.head === :new ? args : fields_of(args[1])
    return length(fields) == fieldcount(head) ?
        holder_of(head, fields) :
        throw(Untraceable())
end

# A field, or a module's global, that can never change.
function constant_field(x, name)
    is_constant = x isa Module ? isconst(x, name) : isconst(typeof(x), name)
    return is_constant ? constant_call(getfield, Any[x, name]) : throw(Untraceable())
end

function trace_builtin!(trace::Trace, f::Builtin, args::Vector{Any}, depth::Int)
    f === tuple && return tuple_of(args)
    if f === apply_iterate
        all(x -> traced_type(x) <: Union{Tuple, NamedTuple}, args[3:end]) ||
            throw(Untraceable())
        items = Any[item for x in args[3:end] for item in fields_of(x)]
        return trace_call!(trace, args[2], items, depth + 1)
    elseif f === builtin_ifelse && traced_type(args[1]) === Bool
        args[1] isa Term && return merged!(trace, args[1], args[2], args[3])
        return args[1]::Bool ? args[2] : args[3]
    elseif f === isdefined && traced_type(args[1]) <: NamedTuple && args[2] isa Symbol
        return hasfield(traced_type(args[1]), args[2])
    elseif !any(is_symbolic, args)
        (f === getfield || f === getglobal) && return constant_field(args[1], args[2])
        any(pure -> f === pure, PURE_BUILTINS) && return constant_call(f, args)
        throw(Untraceable())
    end
    x, T = args[1], traced_type(args[1])
    f === (===) && T !== traced_type(args[2]) && return false
    any(is_symbolic, args[2:end]) && throw(Untraceable())
    f === typeof && return T
    f === nfields && return fieldcount(T)
    f === isa && return T <: args[2]
    f === typeassert && T <: args[2] && return x
    f === getfield && x isa Holder || throw(Untraceable())
    index = args[2] isa Symbol ? findfirst(==(args[2]), fieldnames(T)) : args[2]
    return index in eachindex(x.fields) ? x.fields[index] : throw(Untraceable())
end

@specialize
