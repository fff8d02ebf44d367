# Parameters come as an `NDArray`, or as nested tuples, named tuples, vectors and dictionaries of them.

const Container = Union{Tuple, NamedTuple, AbstractDict, Array}

# An `Array` of numbers is a value, not a container.
is_container(@nospecialize(x)) = x isa Container &&
    !(x isa Array{<:Number} && eltype(x) !== Union{})

# A container of the same form as `x`, with `f(leaf)` for each leaf.
function map_leaves(f, @nospecialize(x))
    is_container(x) || return f(x)
    x isa AbstractDict || return map(item -> map_leaves(f, item), x)
    mapped = Any[map_leaves(f, value) for value in values(x)]
    Value = mapreduce(typeof, Base.promote_typejoin, mapped; init = Union{})
    result = empty(
        x,
        keytype(x),
        all(item -> item isa valtype(x), mapped) ? valtype(x) : Value,
    )
    for (key, item) in zip(keys(x), mapped)
        result[key] = item
    end
    return result
end

# The `NDArray`s of `x`, in the order in which `map_leaves` visits them.
function array_leaves(@nospecialize(x), found::Vector{NDArray} = NDArray[])
    if unwrapped(x) isa NDArray
        push!(found, unwrapped(x))
    elseif is_container(x)
        for item in values(x)
            array_leaves(item, found)
        end
    end
    return found
end

# A container of the same form as `x`, with `items` in turn for its arrays and `other(leaf)` elsewhere.
function replace_arrays(other, @nospecialize(x), items::Vector)
    position = Ref(0)
    return map_leaves(x) do leaf
        unwrapped(leaf) isa NDArray || return other(leaf)
        item = items[position[] += 1]
        return leaf isa Row && item !== nothing ? Row(item) : item
    end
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
function recover!(x::Union{NDArray, Container})
    for array in array_leaves(x)
        with_ticket(() -> @native start_recover(array)::Handle) do ticket
            @native recover(ticket)::Nothing
        end
    end
    return x
end
