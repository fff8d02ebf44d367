# A name such as `layers[2].weight` for each place inside a container.

const ROOT_NAME = Symbol("")

# Julia is slow to find a symbol by its text, and a training step needs the same ones each time.
const MADE_NAMES = Dict{Tuple{Symbol, Symbol, Int}, Symbol}()
const MADE_NAMES_LOCK = ReentrantLock()

function made_name(make::F, key::Tuple{Symbol, Symbol, Int}) where {F}
    return @lock MADE_NAMES_LOCK get!(make, MADE_NAMES, key)
end

prefixed(prefix::Symbol, name::Symbol) = made_name(
    () -> Symbol(prefix, name),
    (prefix, name, 0),
)

function child_name(parent::Symbol, @nospecialize(key))
    key isa Int &&
        key > 0 &&
        return made_name(() -> spelled_child(parent, key), (parent, ROOT_NAME, key))
    key isa Symbol &&
        parent !== ROOT_NAME &&
        return made_name(() -> spelled_child(parent, key), (parent, key, -1))
    return spelled_child(parent, key)
end

function spelled_child(parent::Symbol, @nospecialize(key))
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

# Each leaf with its name and whether it is in a struct. `is_entered` is a visitor of `walk`.
function placed_leaves(
    is_entered::F,
    @nospecialize(container),
    root::Symbol = ROOT_NAME,
) where {F}
    found = Tuple{Symbol, Any, Bool}[]
    walk(container, root, child_name) do x, name, in_struct
        @nospecialize
        x isa Repeat && return false
        is_entered(x, name, in_struct) && return true
        push!(found, (name, x, in_struct))
        return false
    end
    return found
end

function named_leaves(@nospecialize(container), root::Symbol = ROOT_NAME)
    leaves = placed_leaves(
        (x, _, in_struct) -> (@nospecialize; has_leaves(x, in_struct)),
        container,
        root,
    )
    return Pair{Symbol, Any}[Pair{Symbol, Any}(name, x) for (name, x) in leaves]
end
