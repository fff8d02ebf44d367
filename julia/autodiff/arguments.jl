# The arguments of a function that is being differentiated. It gets copies of the containers, which
# hold the arrays that the recording follows.

not_differentiable(@nospecialize(x)) = ArgumentError(
    "cannot take the gradient by a $(typeof(x)); pass an NDArray, or a struct, closure, tuple, " *
        "named tuple, vector or dictionary of them",
)

# The arrays to differentiate by. Any other leaf is a constant, unless the user would expect its gradient.
function differentiated_arrays(@nospecialize(xs::Tuple))
    for x in xs
        unwrapped(x) isa NDArray || is_container(x) || throw(not_differentiable(x))
    end
    found, holders = NDArray[], Any[]
    leave(@nospecialize(_), _) = pop!(holders)
    walk(xs, nothing, (_, key) -> (@nospecialize; key), entries, leave) do x, key, in_struct
        @nospecialize
        unwrapped(x) isa NDArray && (push!(found, unwrapped(x)); return false)
        has_leaves(x, in_struct) ||
            (check_constant(x, holders[end], key, in_struct); return false)
        x isa NativeOp && ismutable(x) && throw(mutable_with_arrays(x))
        push!(holders, x)
        return true
    end
    return found
end

# A copy would have a state and an order of calls of its own.
mutable_with_arrays(@nospecialize(op::NativeOp)) = ArgumentError(
    "cannot take the gradient by $(opname(op)), a mutable operator that holds NDArrays. To train " *
        "them, make it immutable or pass them to it as inputs; otherwise leave it out of the " *
        "arguments of gradient",
)

function check_constant(
    @nospecialize(x),
    @nospecialize(holder),
    @nospecialize(key),
    in_struct::Bool,
)
    is_floats = is_plain_floats(x)
    if is_floats && !in_struct || x isa AbstractSet && holds_arrays(x)
        throw(not_differentiable(x))
    end
    is_floats ||
        (is_collection(x) || is_struct(x)) && holds_plain_floats(x) ||
        return nothing
    message = "$(repr(key)) in a $(nameof(typeof(holder))) is a $(typeof(x)), whose numbers get no " *
        "gradient and will not be trained. Only an NDArray is a parameter."
    @warn message maxlog = 1 _id = Symbol(
        :untrained_,
        hash(key, objectid(typeof(holder))),
        objectid(typeof(x)),
    )
    return nothing
end

# Calls `f` on a copy of `xs` that has `inputs` for its `arrays`. What `f` stores in the mutable parts
# of a struct is then stored in the originals too.
function call_on_copies(
    f,
    @nospecialize(xs::Tuple),
    arrays::Vector{NDArray},
    inputs::Vector{Any},
)
    copies = IdDict{Any, Any}()
    arguments = replace_arrays(identity, xs, inputs; copies)
    isempty(copies) && return f(arguments...)
    before = [(old, new, entries(new)) for (old, new) in copies]
    try
        return f(arguments...)
    finally
        originals = IdDict{Any, Any}(zip(inputs, arrays))
        foreach(((old, new),) -> originals[new] = old, copies)
        for (old, new, items) in before
            store_changes!(old, new, items, originals)
        end
    end
end

function store_changes!(
    @nospecialize(old),
    @nospecialize(new),
    before::Parts,
    originals::IdDict{Any, Any},
)
    after = entries(new)
    length(after) == length(before) && all(splat(===), zip(after, before)) && return nothing
    old isa Vector && resize!(old, length(new))
    old isa AbstractDict && empty!(old)
    return set_items!(old, new, Any[with_originals(item, originals) for (_, item) in after])
end

function with_originals(@nospecialize(x), originals::IdDict{Any, Any})
    # In a `Ref`, `x` counts as the part of a struct that it is.
    holder = rebuild(Ref{Any}(x)) do part, _, in_struct
        @nospecialize
        original = get(originals, unwrapped(part), nothing)
        original === nothing || return wrapped_like(part, original)
        return !in_struct || has_leaves(part, true) ? Enter() : part
    end
    return holder[]
end
