# Jacobians, Hessians and directional derivatives, made of backward passes over one recording.

# Gives `use(y, back, zero_grads)` for a recording of `f(xs...)`, whose `back` must be a derivative.
# The engine refuses a built-in loss layer. Any other shows itself by turning zeros into something else.
function with_linear_pullback(use, call::Symbol, f, xs::Tuple; options...)
    y, back = record(f, xs; refuses_losses = true, options...)
    try
        zero_grads = back(nothing)
        if any(grad -> any(abs.(grad) .> 0), array_leaves(zero_grads))
            throw(ArgumentError(
                "$call needs the derivative of each operator, but the backward of one, such as a " *
                    "loss layer, ignores the gradient of its result; use an operator that only " *
                    "predicts, such as softmax",
            ))
        end
        return use(y, back, zero_grads)
    finally
        release(back.tape)
    end
end

function jacobians(call::Symbol, f, xs::Tuple; options...)
    return with_linear_pullback(call, f, xs; options...) do y, back, zero_grads
        @nospecialize
        unwrapped(y) isa NDArray ||
            throw(ArgumentError(
                "$call needs a result that is one array, not a $(typeof(y)); join its parts with vcat",
            ))
        grads = array_leaves(zero_grads)
        matrices = NDArray[similar(grad, length(y), length(grad)) for grad in grads]
        for row in 1:length(y)
            seed = Base.zeros(eltype(y), size(y))
            seed[row] = 1
            for (matrix, grad) in zip(matrices, array_leaves(back(seed)))
                matrix[row, :] = vec(grad)
            end
        end
        by_grad = IdDict{Any, Any}(zip(grads, matrices))
        return map_leaves(grad -> get(by_grad, unwrapped(grad), nothing), zero_grads)
    end::Tuple
end

"""
    jacobian(f, xs...)

A tuple with a `length(y) × length(x)` matrix for each `x` of `xs`, which holds the derivative of each
element of the array `y = f(xs...)` by each element of `x`. A container gets such a matrix in the place
of each of its arrays, and an integer array gets `nothing`. `f` runs once, and each row then costs a
backward pass.

```julia
(J,) = jacobian(x -> x .* sum(x), NDArray([1.0, 2.0]))
Array(J)    # [4.0 1.0; 2.0 5.0]
```
"""
jacobian(f, xs...) = jacobians(:jacobian, f, xs)

"""
    hessian(f, x)

The `length(x) × length(x)` matrix of the second derivatives of `f(x)`, which must have one element, by
the array `x`. It is `nothing` if `x` holds integers.

```julia
Array(hessian(x -> sum(x .^ 3), NDArray([1.0, 2.0])))    # [6.0 0.0; 0.0 12.0]
```
"""
function hessian(f, x)
    unwrapped(x) isa NDArray ||
        throw(ArgumentError(
            "hessian needs one NDArray, not a $(typeof(x)); for a container, pushforward of the " *
                "gradient gives the Hessian's product with a direction",
        ))
    slopes(x) = something(only(gradient(f, x)), x)
    return only(jacobians(:hessian, slopes, (x,); may_be_constant = true))
end

"""
    pushforward(f, xs::Tuple, dxs::Tuple) -> (y, dy)

Compute `y = f(xs...)` and its derivative `dy` as `xs` move along `dxs`. Each of `dxs` has the form of
the gradient of its argument, with `nothing` for what stays fixed. `y` is an array or a container of
them, and `dy` has the same form. `f` runs once, and the cost does not grow with the length of `y`.

```julia
y, dy = pushforward(x -> x .^ 2, (NDArray([1.0, 2.0]),), ([1.0, 10.0],))
Array(dy)    # [2.0, 40.0]
```
"""
function pushforward(f, xs::Tuple, dxs::Tuple)
    length(xs) == length(dxs) ||
        throw(ArgumentError(
            "pushforward got $(length(xs)) arguments, but $(length(dxs)) directions",
        ))
    return with_linear_pullback(:pushforward, f, xs) do y, back, _
        @nospecialize
        # `back` multiplies by the transposed Jacobian, so its own pullback multiplies by the Jacobian.
        # Any seeds would do but zeros, which mark a value as not selected.
        seeds = Any[fill!(similar(array), 1) for array in array_leaves(back.y)]
        seeds = replace_arrays(Returns(nothing), back.y, seeds)
        # A recording needs an array among its results, and integer arguments give none.
        transposed(seeds) = (back(seeds), ones(0))
        _, push = record(transposed, (seeds,); may_be_constant = true)
        try
            return y, only(push((map_leaves(identity, dxs; as_named = true), nothing)))
        finally
            release(push.tape)
        end
    end
end
