# Parameters come as an `NDArray`, or as nested tuples, named tuples, vectors and dictionaries of them.

is_array(@nospecialize(x)) = x isa AbstractArray{<:Number}

# A container, and not an empty array of numbers, which could be taken for one.
is_group(@nospecialize(x)) = is_container(x) && !is_array(x)

# One array, and not an empty container, which could be taken for one.
is_lone_array(@nospecialize(x)) = is_array(x) && !is_container(x)

function array_leaves(@nospecialize(container))
    found = NDArray[]
    walk(container) do x, _
        @nospecialize
        unwrapped(x) isa NDArray || return is_container(x)
        push!(found, unwrapped(x))
        return false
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
