# Parameters come as an `NDArray` or as a container: a collection, or a struct that holds arrays.

is_array(@nospecialize(x)) = x isa NDArray || x isa AbstractArray{<:Number}

# One array, and not an empty collection, which could be taken for one.
is_lone_array(@nospecialize(x)) = is_array(x) && !is_collection(x)

# Whether the arrays in the fields of `x` are its own business, and no parameters.
is_whole(@nospecialize(x)) = x isa
    Union{AnyNDArray, Opaque, Number, Repeat, AbstractSet, Random.AbstractRNG}

# A struct or closure whose fields may be looked into.
is_struct(@nospecialize(x)) = !(
    x isa NDArray || nfields(x) == 0 || has_items(x) || is_whole(x)::Bool
)

is_container(@nospecialize(x)) = is_collection(x) || is_struct(x) && holds_arrays(x)

# Whether `x` is mapped leaf by leaf. The parts of a struct that hold no arrays are left as they are.
has_leaves(@nospecialize(x), in_struct::Bool) = is_collection(x) ?
    !in_struct || holds_arrays(x) :
    is_container(x)

function array_leaves(@nospecialize(container))
    found = NDArray[]
    walk(container) do x, _, in_struct
        @nospecialize
        unwrapped(x) isa NDArray || return has_leaves(x, in_struct)
        push!(found, unwrapped(x))
        return false
    end
    return found
end

# `item` in the place of `leaf`, which may be a transposed vector.
wrapped_like(@nospecialize(leaf), @nospecialize(item)) = leaf isa Row && item isa NDArray ?
    Row(item) :
    item

# A container of the same form as `x`, with `items` in turn for its arrays and `other(leaf)` elsewhere.
function replace_arrays(other, @nospecialize(x), items::Vector; options...)
    position = Ref(0)
    return map_leaves(x; options...) do leaf
        @nospecialize
        unwrapped(leaf) isa NDArray || return other(leaf)
        return wrapped_like(leaf, items[position[] += 1])
    end
end

function check_container(call::Symbol, @nospecialize(x))
    is_container(x) && return x
    throw(ArgumentError(
        "$call: a $(typeof(x)) holds no NDArrays; pass a struct, closure, tuple, named tuple, " *
            "vector or dictionary of them",
    ))
end

"""
    recover!(x)

Make an `NDArray`, or all those in a container, readable again after an in-place update was skipped
because its input had failed. They then hold their last good values. Throws for an array that was never
written, or whose writer failed half way. Returns `x`.

```julia
w = NDArray([1.0, 2.0])
w .-= FunctionOp(x -> error("bad batch"))(w)
try
    wait(w)
catch
    recover!(w)
end
Array(w)    # [1.0, 2.0]
```
"""
function recover!(@nospecialize(x))
    x isa NDArray || check_container(:recover!, x)
    for array in array_leaves(x)
        with_ticket(() -> @native start_recover(array)::Handle) do ticket
            @native recover(ticket)::Nothing
        end
    end
    return x
end
