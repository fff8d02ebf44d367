# Looking inside nested values. `is_container`, `entries`, `entry` and `map_entries` say what a
# container is, and all that reads or rebuilds one goes through them.

const Container = Union{Tuple, NamedTuple, AbstractDict, Array}

# An `Array` of numbers is a value, not a container.
is_container(@nospecialize(x)) = x isa Container &&
    !(x isa Array{<:Number} && eltype(x) !== Union{})

# Keys with their items.
const Parts = Vector{Pair{Any, Any}}

function entries(@nospecialize(container))
    if !(container isa Tuple || container isa NamedTuple)
        return append!(
            Parts(),
            pairs(container isa Array ? vec(container) : container),
        )::Parts
    end
    names = container isa Tuple ? nothing : keys(container)
    items = Parts(undef, nfields(container))
    for index in eachindex(items)
        key = names === nothing ? index : getfield(names, index)
        items[index] = Pair{Any, Any}(key, getfield(container, index))
    end
    return items
end

# The item under `key`, or `missing`.
function entry(@nospecialize(container), @nospecialize(key))
    container isa AbstractDict && return get(container, key, missing)
    if container isa Union{Tuple, Array}
        return key isa Int && 1 <= key <= length(container) ? container[key] : missing
    end
    return key isa Symbol && isdefined(container, key) ? getfield(container, key) : missing
end

# A container of the same form, with `f(item)` for each item, in the order of `entries`.
function map_entries(f, @nospecialize(container))
    container isa AbstractDict || return map(f, container)
    mapped = Any[f(value) for value in values(container)]
    Value = all(item -> item isa valtype(container), mapped) ?
        valtype(container) :
        mapreduce(typeof, promote_typejoin, mapped)
    result = empty(container, keytype(container), Value)
    for (key, item) in zip(keys(container), mapped)
        result[key] = item
    end
    return result
end

# Calls `visit(x, note)`, and if that returns `true`, walks each of `parts(x)` in order. The note is
# what the caller needs to know of a place, such as its name: that of a part is `enter(note, key)`.
function walk(
    visit::V,
    @nospecialize(x),
    @nospecialize(note) = nothing,
    enter::E = Returns(nothing),
    parts::P = entries,
) where {V, E, P}
    visit(x, note)::Bool || return nothing
    for (key, item) in parts(x)::Parts
        walk(visit, item, enter(note, key), enter, parts)
    end
    return nothing
end

# A container of the same form as `x`, with `f(leaf)` for each leaf, in the order of `walk`.
function map_leaves(f, @nospecialize(x))
    return is_container(x) ? map_entries(item -> map_leaves(f, item), x) : f(x)
end
