# A name such as `layers[2].weight` for each place inside a container.

const ROOT_NAME = Symbol("")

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

function named_leaves(@nospecialize(container), root::Symbol = ROOT_NAME)
    found = Pair{Symbol, Any}[]
    walk(container, root, child_name) do x, name
        @nospecialize
        is_container(x) && return true
        push!(found, Pair{Symbol, Any}(name, x))
        return false
    end
    return found
end
