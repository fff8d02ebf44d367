# Recognising a *log*: a collection in a field, which callbacks add to and never take from. It may grow
# with each call, so searching it for arrays would make calls ever slower.

# Like `held_arrays`, but may leave out those that the callbacks of `op` cannot get at.
@inline reachable_arrays(op) = may_hold_arrays(typeof(op)) ?
    search_arrays(op, WithoutLogs(op)) :
    nothing

struct WithoutLogs
    op::Any
end

function (without::WithoutLogs)(@nospecialize(x))
    parts = array_fields(x)
    for at in reverse(eachindex(parts))
        index, item = parts[at]
        may_skip = is_long(item) && (x === without.op || is_closure(x))
        may_skip && is_log(x, index::Int) && deleteat!(parts, at)
    end
    return parts
end

is_long(@nospecialize(x)) = x isa Union{Vector, Dict} && length(x)::Int > 16

is_closure(@nospecialize(x)) = x isa Function && is_generated_name(nameof(typeof(x)))

# For a type and a field: the answer of `is_log`, and the world in which it holds.
const LOGS = IdDict{Any, Tuple{Bool, UInt}}()

# Whether field `index` of an operator or a closure is a log.
function is_log(@nospecialize(holder), index::Int)
    key, world = (objectid(typeof(holder)), index), get_world_counter()
    answer, since = with_roots(() -> get(LOGS, key, (false, UInt(0))))
    since == world && return answer
    found = invokelatest(only_adds_to, holder, fieldname(typeof(holder), index))::Bool
    with_roots(() -> LOGS[key] = (found, world))
    return found
end

function only_adds_to(@nospecialize(holder), field::Symbol)
    which(getproperty, Tuple{typeof(holder), Symbol}).module === Base || return false
    is_operator = holder isa NativeOp
    entries = is_operator ?
        [written_methods(forward, holder); written_methods(backward, holder)] :
        collect(Method, methods(holder))
    search = LogSearch(typeof(holder), field, is_operator, 3)
    return all(method -> only_adds(search, method, is_operator ? 2 : 1), entries)
end

struct LogSearch
    holder::Type
    field::Symbol
    # Whether nobody looks at what the method returns.
    is_result_ignored::Bool
    # How many levels of the functions that the holder is passed to may still be looked into.
    depth::Int
end

# Whether `method`, which has the holder in `slot`, takes nothing from the field.
function only_adds(search::LogSearch, method::Method, slot::Int)
    source = source_of(method)
    source === nothing && return false
    holder = argument_trail(source, slot)
    is_contained(search, holder) || return false
    return all(holder.uses) do use
        touched = touched_field(use)
        touched === nothing && return callee_only_adds(search, source, use)
        touched === search.field && !is_assignment(use) || return true
        return is_only_added_to(search, source, use.at)
    end
end

is_contained(search::LogSearch, trail::Trail) = search.is_result_ignored ||
    !trail.is_returned

function callee_only_adds(search::LogSearch, source::Source, use::Use)
    use.f isa Function && !(use.f isa Builtin) && search.depth > 0 || return false
    types = Any[
        index == use.position ? search.holder : Any
        for index in eachindex(use.args)
    ]
    callees = methods(use.f, Tuple{types...})
    result = result_trail(source, use.at)
    is_ignored = isempty(result.uses) && is_contained(search, result)
    inner = LogSearch(search.holder, search.field, is_ignored, search.depth - 1)
    return 1 <= length(callees) <= 4 &&
        all(m -> only_adds(inner, m, use.position + 1), callees)
end

# Whether nothing is taken from the collection that the statement `at` gives.
function is_only_added_to(search::LogSearch, source::Source, at::Int)
    trail = result_trail(source, at)
    # The list of uses grows as it is walked, since these functions return their collection.
    for use in trail.uses
        if is_first_argument(use, (append!, empty!, push!, pushfirst!, setindex!))
            follow_result!(trail, source, use.at)
        elseif !is_first_argument(use, (isempty, length))
            return false
        end
    end
    return is_contained(search, trail)
end
