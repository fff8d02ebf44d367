# The keys of a container, and a name such as `layers[2].weight` for each array inside one.

const ROOT_NAME = Symbol("")

function entries(@nospecialize(container))
    items = Pair{Any, Any}[]
    if container isa Union{Tuple, NamedTuple}
        for index in 1:nfields(container)
            key = fieldname(typeof(container), index)
            push!(items, Pair{Any, Any}(key, getfield(container, index)))
        end
    else
        append!(items, pairs(container isa Array ? vec(container) : container))
    end
    return items
end

# The item under `key`, or `missing`.
function entry(@nospecialize(container), @nospecialize(key))
    container isa AbstractDict && return get(container, key, missing)
    if container isa NamedTuple
        return key isa Symbol && isdefined(container, key) ?
            getfield(container, key) :
            missing
    end
    return key isa Int && 1 <= key <= length(container) ? container[key] : missing
end

function child_name(parent::Symbol, @nospecialize(key))
    if key isa Union{Symbol, AbstractString}
        return (parent === ROOT_NAME ? Symbol(key) : Symbol(parent, '.', key))::Symbol
    end
    if ismutable(key)
        throw(ArgumentError(
            "a $(typeof(key)) cannot be a key; use a symbol, string or integer",
        ))
    end
    return Symbol(parent, '[', key, ']')::Symbol
end

is_array(@nospecialize(x)) = x isa AbstractArray{<:Number}

# A container, and not an empty array of numbers, which could be taken for one.
is_group(@nospecialize(x)) = is_container(x) && !is_array(x)

# One array, and not an empty container, which could be taken for one.
is_lone_array(@nospecialize(x)) = is_array(x) && !is_container(x)

# Each leaf of `x` under its name, in the order in which `map_leaves` visits them.
function named_leaves(
    @nospecialize(x),
    name::Symbol = ROOT_NAME,
    found::Vector{Pair{Symbol, Any}} = Pair{Symbol, Any}[],
)
    is_container(x) || return push!(found, Pair{Symbol, Any}(name, x))
    for (key, item) in entries(x)
        named_leaves(item, child_name(name, key), found)
    end
    return found
end
