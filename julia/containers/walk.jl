# Looking inside nested values. All that reads or rebuilds a container goes through `walk`.

# Whether `x` is taken apart by its items, not its fields. A test for the union is far slower.
has_items(@nospecialize(x)) = x isa Tuple ||
    x isa NamedTuple ||
    x isa Array ||
    is_dictionary(x)
is_dictionary(@nospecialize(x)) = !(x isa NDArray) && x isa AbstractDict

# An `Array` of numbers is a value, not a collection.
is_collection(@nospecialize(x)) = x isa Array ?
    !(Union{} !== eltype(x) <: Number) :
    has_items(x)

# Keys with their items.
const Parts = Vector{Pair{Any, Any}}

# The items of a collection, or those fields of a struct that are defined.
function entries(@nospecialize(container))
    is_tuple = container isa Tuple || container isa NamedTuple
    if !is_tuple && has_items(container)
        return append!(
            Parts(),
            pairs(container isa Array ? vec(container) : container),
        )::Parts
    end
    is_tuple || await_fields(container)
    items = Parts()
    for index in 1:nfields(container)
        isdefined(container, index) || continue
        key = container isa Tuple ? index : fieldname(typeof(container), index)
        push!(items, Pair{Any, Any}(key, getfield(container, index)))
    end
    return items
end

# Waits for queued work that may change the fields of `x`.
await_fields(@nospecialize(x)) = nothing

# The item under `key`, or `missing`.
function entry(@nospecialize(container), @nospecialize(key))
    is_dictionary(container) && return get(container, key, missing)
    if container isa Tuple || container isa Array
        return key isa Int && 1 <= key <= length(container) ? container[key] : missing
    end
    return key isa Symbol && isdefined(container, key) ? getfield(container, key) : missing
end

# What a walk finds in place of a mutable container that it has already entered.
struct Repeat
    container::Any
end

# Calls `visit(x, note, in_struct)`, and if that returns `true`, walks each of `parts(x)` in order and
# calls `leave(x, in_struct)`. The note is what the caller needs to know of a place, such as its name:
# that of a part is `enter(note, key)`. `in_struct` says whether the way to `x` leads through a struct.
#
# A mutable struct, or a vector or dictionary in a struct, is one object and is entered once. Any other
# collection is entered wherever it stands, except inside itself.
function walk(
    visit::V,
    @nospecialize(x),
    @nospecialize(note) = nothing,
    enter::E = Returns(nothing),
    parts::P = entries,
    leave::L = Returns(nothing),
    entered::Base.IdSet{Any} = Base.IdSet{Any}(),
    in_struct::Bool = false,
) where {V, E, P, L}
    is_repeat = ismutable(x) && !isempty(entered) && x in entered
    visit(is_repeat ? Repeat(x) : x, note, in_struct)::Bool || return nothing
    ismutable(x) && push!(entered, x)
    is_inner = in_struct || !has_items(x)
    for (key, item) in parts(x)::Parts
        walk(visit, item, enter(note, key), enter, parts, leave, entered, is_inner)
    end
    ismutable(x) && !is_inner && delete!(entered, x)
    leave(x, in_struct)
    return nothing
end
