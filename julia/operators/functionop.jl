"""
    FunctionOp(f; backward = nothing, shape = nothing)

An operator made of plain functions, with any number of inputs and one output, whose element type is
that of the first input.

- `f(xs...)` gets `Array` copies of the inputs and returns the output.
- `backward(dy, y, xs...)` returns the input's gradient, or a tuple with one for each input, where
  `nothing` stands for zero. Without it, the gradient comes from the `rrule` of `f`, if
  ChainRulesCore is loaded and there is one, and is otherwise derived from `f`.
- `shape(in_shapes...)` gives the output's size, by default that of the first input. A length that is
  `nothing` is taken from the result of `f`.

```julia
running = FunctionOp(x -> accumulate(hypot, x))
gradient(x -> sum(running(x)), NDArray([3.0, 4.0]))
```
"""
struct FunctionOp{F, B, S} <: NativeOp
    f::F
    backward::B
    shape::S
end

FunctionOp(f; backward = nothing, shape = nothing) = FunctionOp(f, backward, shape)

argument_names(op::FunctionOp, count::Int) = count == 1 ?
    list_arguments(op) :
    ["data$index" for index in 1:count]

function infer_shape(op::FunctionOp, in_shapes)
    op.shape === nothing || return in_shapes, (op.shape(in_shapes...),)
    isempty(in_shapes) && throw(ArgumentError("a FunctionOp with no inputs needs `shape`"))
    return in_shapes, (first(in_shapes),)
end

function store_result!(target::AbstractArray, result, what::String, advice::String)
    if !(result isa Union{AbstractArray, Number})
        throw(ArgumentError("the $what is a $(typeof(result)); return an array"))
    end
    target isa Unsized && (target = resize!(target, size(result)))
    if size(result) != size(target)
        problem = "the $what has size $(size(result)), but must have $(size(target))"
        throw(DimensionMismatch(problem * advice))
    end
    target .= result
    return nothing
end

function store_function_result!(y::AbstractArray, result)
    return store_result!(y, result, "result", "; give FunctionOp a `shape`")
end

forward(op::FunctionOp, in_data, (y,)) = store_function_result!(
    y,
    op.f(map(copy, in_data)...),
)

implements(::typeof(backward), ::FunctionOp{<:Any, Nothing}, ::Signature) = false

function backward(op::FunctionOp, (dy,), in_data, (y,), in_grad)
    result = op.backward(copy(dy), copy(y), map(copy, in_data)...)
    grads = result isa Tuple ? result : (result,)
    if length(grads) != length(in_grad)
        problem = "backward returned $(length(grads)) gradients for $(length(in_grad)) inputs"
        throw(ArgumentError("$problem; return a tuple with one for each"))
    end
    for (target, grad) in zip(in_grad, grads)
        target === nothing ||
            grad === nothing ||
            store_result!(target, grad, "gradient", "")
    end
    return nothing
end
