# Calls `f` with the training flag set, and with a stream of seeds of its own unless `seed` is nothing.
function with_context(f, is_train::Bool, seed::Union{Nothing, Int})
    return enter_context(f, @native derive_context(is_train, seed)::Handle)
end

"""
    with_training(f, flag::Bool)

Call `f()` with `ctx.is_train`, which dropout and batch norm follow, set to `flag`. It is otherwise
true inside [`gradient`](@ref) and false elsewhere. A gradient still follows the calls of `f`.

```julia
x = NDArray(ones(Float32, 4))
with_training(() -> dropout(x, 0.5), true)
```
"""
with_training(f, flag::Bool) = with_context(f, flag, nothing)

# Runs `f(xs...)` under a recording, and gives its result and its `Back`.
function record(f, xs::Tuple; may_be_constant::Bool = false, refuses_losses::Bool = false)
    arrays = differentiated_arrays(xs)
    recording, context, inputs = @native start_recording(arrays)::Vector{Any}
    try
        # The caller may change its containers before the gradients are put in their places.
        places = replace_arrays(Returns(nothing), xs, inputs::Vector{Any}; as_named = true)
        y = enter_context(() -> call_on_copies(f, xs, arrays, inputs), context::Handle)
        form = map_leaves(identity, y; as_named = true)
        results = array_leaves(form)
        if isempty(results)
            advice = "return an NDArray, such as sum(x), without reading it"
            throw(ArgumentError(
                "the function being differentiated returned a $(typeof(y)); $advice",
            ))
        end
        tape, is_constant = @native finish_recording(
            recording::Handle,
            results,
            refuses_losses,
        )::Vector{Any}
        is_constant::Bool && !may_be_constant && warn_constant(f)
        return y, Back(tape::Handle, form, places, inputs)
    finally
        release(recording::Handle)
    end
end

# A function's name, or where it was written if it has none. It shows nothing that it has captured.
function described(@nospecialize(f))
    name = f isa Function ? nameof(f) : nameof(typeof(f))
    is_generated_name(name) || return string(name)
    method = first(methods(f))
    return "the function at $(method.file):$(method.line)"
end

@noinline function warn_constant(@nospecialize(f))
    message = "a gradient is zero, because the result of $(described(f)) does not depend on " *
        "the arrays that it was given. Compute it from the function's arguments: the same arrays " *
        "reached through a global or a closure are constants, and so are the results of " *
        "stop_gradient, comparisons and conversions to integers."
    @warn message maxlog = 1 _id = Symbol(:constant_, objectid(typeof(f)))
    return nothing
end

# The gradient of each array in `result`, from `grads`, which has the same form.
function seeds_of(@nospecialize(result), @nospecialize(grads))
    seeds = Any[]
    walk(result, grads, (dy, key) -> dy === nothing ? dy : dy[key]) do y, dy, _
        @nospecialize
        if unwrapped(y) isa NDArray
            if dy === nothing || dy isa Number
                dy = fill(convert(eltype(y), something(dy, 0)), size(y))
            end
            push!(seeds, dy isa NDArray ? dy : NDArray{eltype(y)}(dy; device = device(y)))
        end
        is_collection(y) || return false
        (dy === nothing || has_items(dy) && length(dy) == length(y)) && return true
        throw(ArgumentError(
            "back needs a gradient in the form of the result, a $(typeof(y))",
        ))
    end
    return seeds
end

# The gradients come in the form of `y`, and go in that of `xs`, which holds the recording's `inputs`.
struct Back <: Function
    tape::Handle
    y::Any
    xs::Tuple
    inputs::Vector{Any}
end

is_whole(::Back) = true

function queue_gradients(back::Back, seeds::Vector{Any})
    grads = @queue back(back.tape, seeds)::Vector{Any}
    by_input = IdDict{Any, Any}(zip(back.inputs, grads))
    return map_leaves(back.xs) do x
        @nospecialize
        return wrapped_like(x, get(by_input, unwrapped(x), nothing))
    end::Tuple
end

(back::Back)() = queue_gradients(back, Any[nothing for _ in array_leaves(back.y)])
(back::Back)(dy) = queue_gradients(back, seeds_of(back.y, dy))

Base.show(io::IO, ::Back) = print(io, "back")
Base.show(io::IO, ::MIME"text/plain", back::Back) = show(io, back)

"""
    pullback(f, xs...) -> (y, back)

Compute `y = f(xs...)` and record how. `back(dy)` gives a tuple with the gradient of each of `xs`,
given that of `y`; `back()` uses ones. It may be called again. `xs` and their gradients are as for
[`gradient`](@ref).

```julia
y, back = pullback(x -> x .^ 2, NDArray([1.0, 2.0]))
Array(back([1.0, 10.0])[1])    # [2.0, 40.0]
```
"""
pullback(f, xs...) = record(f, xs)

"""
    withgradient(f, xs...) -> (; val, grad)

Like [`gradient`](@ref), and also gives the result of `f`.

```julia
(; val, grad) = withgradient(x -> sum(x .^ 2), NDArray([1.0, 2.0]))
val[]    # 5.0
```
"""
function withgradient(f, xs...)
    val, back = record(f, xs)
    try
        if !(unwrapped(val) isa NDArray && length(val) == 1)
            problem = "gradient needs a result with one element, not a $(summary(val))"
            throw(ArgumentError("$problem; sum it, or use pullback"))
        end
        return (; val, grad = queue_gradients(back, Any[nothing]))
    finally
        release(back.tape)
    end
end

"""
    gradient(f, xs...)

A tuple with the gradient of `f(xs...)`, which must have one element, by each of `xs`. Each is an
`NDArray`, or a tuple, named tuple, vector or dictionary of them, and its gradient has the same form.
It may also be a struct or closure that holds them, whose gradient is a named tuple of its fields.
That of anything else in them, an integer array included, is `nothing`. The gradients are queued
like any other result.

```julia
(dx,) = gradient(x -> sum(x .^ 2), NDArray([1.0, 2.0]))
Array(dx)    # [2.0, 4.0]
```
"""
gradient(f, xs...) = withgradient(f, xs...).grad
