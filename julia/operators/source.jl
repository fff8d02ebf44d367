# Following a value through the lowered code of one method, to learn what the method can do with it.
# Nothing is run and no call is looked into, so callers assume the worst of a use that they do not know.

struct Source
    code::Vector{Any}
    # The variables. The function itself is the first, and its arguments follow.
    names::Vector{Symbol}
    has_handler::Bool
end

# The source of `method`, or `nothing` if it is generated or takes its arguments as `args...`.
function source_of(method::Method)
    lowered = takes_varargs(method) ? nothing : lowered_code(method)
    lowered === nothing && return nothing
    code, names = lowered
    return Source(code, names, any(is_handler, code))
end

# The statement `at` passes a value to `f` as `args[position]`. If `f` is `nothing`, the function is
# not known or the statement is no call.
struct Use
    at::Int
    f::Any
    args::Vector{Any}
    position::Int
end

is_first_argument(use::Use, @nospecialize(functions::Tuple)) = use.position == 1 &&
    calls_any(use, functions)

function calls_any(use::Use, @nospecialize(functions::Tuple))
    for f in functions
        use.f === f && return true
    end
    return false
end

# The value of an operand that is a literal or a global constant, and otherwise `nothing`.
function constant(source::Source, @nospecialize(x))
    x isa SSAValue && return constant(source, source.code[x.id])
    x isa QuoteNode && return x.value
    if x isa GlobalRef
        is_known = isdefined(x.mod, x.name) && isconst(x.mod, x.name)
        return is_known ? getglobal(x.mod, x.name) : nothing
    end
    return x isa Union{Int, Function} ? x : nothing
end

function mentions(@nospecialize(x), @nospecialize(holder))
    x isa Expr || return x === holder
    for arg in x.args
        mentions(arg, holder) && return true
    end
    return false
end

assigned(@nospecialize(statement)) = Meta.isexpr(statement, :(=)) ?
    statement.args[1] :
    nothing
computed(@nospecialize(statement)) = Meta.isexpr(statement, :(=)) ?
    statement.args[2] :
    statement

# The statements that can run from `start` on, before the variable `slot` is assigned again.
function reach(source::Source, slot::SlotNumber, start::Int)
    # A throw can lead from anywhere to a handler.
    source.has_handler && return BitSet(eachindex(source.code))
    reached, stack = BitSet(), [start]
    while !isempty(stack)
        at = pop!(stack)
        (at in reached || at > length(source.code)) && continue
        push!(reached, at)
        statement = source.code[at]
        assigned(statement) === slot || append!(stack, successors(statement, at))
    end
    return reached
end

# Where a value goes: its uses, the names of the variables that hold it on the way, and whether the
# method may return it.
mutable struct Trail
    const uses::Vector{Use}
    const names::Vector{Symbol}
    const followed::BitSet
    is_returned::Bool
end

Trail() = Trail(Use[], Symbol[], BitSet(), false)

argument_trail(source::Source, slot::Int) = follow!(Trail(), source, SlotNumber(slot), 1)
result_trail(source::Source, at::Int) = follow_result!(Trail(), source, at)

function follow_result!(trail::Trail, source::Source, at::Int)
    at in trail.followed && return trail
    push!(trail.followed, at)
    target = assigned(source.code[at])
    if target isa SlotNumber
        follow!(trail, source, target, at + 1)
    elseif target !== nothing
        push!(trail.uses, Use(at, nothing, Any[], 0))
    end
    return follow!(trail, source, SSAValue(at), at + 1)
end

function follow!(
    trail::Trail,
    source::Source,
    holder::Union{SSAValue, SlotNumber},
    start::Int,
)
    holder isa SlotNumber && push!(trail.names, source.names[holder.id])
    statements = holder isa SlotNumber ?
        reach(source, holder, start) :
        eachindex(source.code)
    for at in statements
        x = computed(source.code[at])
        if x === holder
            follow_result!(trail, source, at)
        elseif is_return_of(x, holder)
            trail.is_returned = true
        elseif Meta.isexpr(x, :call) && mentions(x, holder)
            f, args = constant(source, x.args[1]),
                Any[constant(source, a) for a in x.args[2:end]]
            for (index, arg) in enumerate(x.args)
                mentions(arg, holder) && push!(trail.uses, Use(at, f, args, index - 1))
            end
        elseif mentions(x, holder)
            push!(trail.uses, Use(at, nothing, Any[], 0))
        end
    end
    return trail
end

# Which element of a tuple `use` takes, or `nothing` if it may do anything else.
function taken_element(use::Use)
    is_first_argument(use, (first, only)) && length(use.args) == 1 && return 1
    is_indexed = is_first_argument(use, (indexed_iterate, getindex, Broadcast.dotview))
    return is_indexed && length(use.args) >= 2 && use.args[2] isa Int ?
        use.args[2]::Int :
        nothing
end

# The trail of the element that `use` takes. Destructuring gives a pair of it and a state.
function element_trail(source::Source, use::Use)
    trail = result_trail(source, use.at)
    use.f === indexed_iterate || return trail
    element = Trail()
    for part in trail.uses
        if !is_first_argument(part, (getfield,))
            push!(element.uses, part)
        elseif part.args[2] !== 2
            follow_result!(element, source, part.at)
        end
    end
    return element
end

# Which field of a struct `use` reads or assigns, or `nothing` if it may do anything else.
function touched_field(use::Use)
    accessors = (getproperty, getfield, setproperty!, setfield!)
    is_access = is_first_argument(use, accessors) && length(use.args) >= 2
    return is_access && use.args[2] isa Symbol ? use.args[2]::Symbol : nothing
end

is_assignment(use::Use) = calls_any(use, (setproperty!, setfield!))
