# Moving a model between devices.

"""
    to_device(model, device)

A copy of `model` whose `NDArray`s are on `device`. `model` is an array, or a struct, closure or other
container as for [`gradient`](@ref). Arrays that are already there are not copied, tied arrays stay
tied, and all else is left as it is, including plain arrays in a container.

```julia
target = NativeOps.cuda_functional() ? gpu() : cpu()
model = to_device((; w = NDArray([1.0, 2.0]), activation = relu), target)
device(model.w) == target
```
"""
function to_device(@nospecialize(model), target::Device)
    is_lone_array(model) && !holds_arrays(model) && return copy_in(model, target)
    away = filter!(x -> device(x) != target, array_leaves(model))
    moved = shared_twins(storage -> copy_in(storage, target), away, "to_device")
    foreach(x -> get!(() -> copy_in(x, target), moved, x), away)
    return replace_arrays(
        identity,
        model,
        Any[get(moved, x, x) for x in array_leaves(model)]
    )
end
