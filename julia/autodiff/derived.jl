# The gradients that nobody wrote: that of a `forward` with no `backward`, and those of higher order.
#
# The gradient of order `n` is a function too. It takes the gradients of the floating-point results of
# order `n - 1`, and then that one's inputs and results. Order 0 is `forward`.

# For each input of the order below: whether its gradient is among the results, and whether it is needed.
struct Order
    filled::Vector{Bool}
    wanted::Vector{Bool}
end

struct Derivation
    run::FirstRun
    orders::Vector{Order}
    # Whether order 1 is the operator's `backward`.
    is_written::Bool
end

# Whether the derivatives of higher order are those of the operator's `backward`, or of its `forward`.
follows_backward(::NativeOp) = true

# The seeds, inputs and outputs among the `arguments` of this order.
function split_arguments(d::Derivation, order::Int, arguments::Vector{Any})
    outputs = order == 1 ?
        length(output_types(d.run.signature)) :
        count(d.orders[order - 1].filled)
    last = length(arguments) - outputs
    first = last - length(d.orders[order].filled) + 1
    return arguments[1:(first - 1)], arguments[first:last], arguments[(last + 1):end]
end

# The results of this order, for `arguments` that are tracked `depth` deep.
function results_of(
    d::Derivation,
    route::Route,
    order::Int,
    arguments::Vector{Any},
    depth::Int,
)
    (; filled, wanted) = d.orders[order]
    seeds, inputs, outputs = split_arguments(d, order, arguments)
    if order == 1 && d.is_written
        return backward_again(d.run, route, wanted, seeds, inputs, outputs, depth)[filled]
    end
    function below(xs::Vector{Any}, depth::Int)
        order == 1 && return forward_again(d.run, route, xs, outputs, depth)[1]
        return results_of(d, route, order - 1, xs, depth)
    end
    results, grads = if route.in_engine
        pull_arrays(xs -> below(xs, 0), inputs, wanted, seeds)
    else
        deeper(xs::Vector{Any}) = below(xs, depth + 1)
        pull_numbers(deeper, inputs, wanted, seeds, depth, route.tracks_all)
    end
    if order == (d.is_written ? 2 : 1)
        check_reproduced(results, outputs, inputs) do
            again = below(
                route.in_engine ? inputs : Any[plain_values(x) for x in inputs],
                0,
            )
            first_mismatch(again, route.in_engine ? results : outputs, 0.0) === nothing
        end
    end
    function gradient_at(index::Int)
        x, grad = inputs[index], grads[index]
        grad === nothing && return zeros_like(route, x, depth)
        return route.in_engine ? grad : at_depth(grad, depth)
    end
    return Any[gradient_at(index) for index in findall(filled)]
end

# The callback for a backward call of any order that is not just the operator's `backward`.
function run_derived(callback::Callback, request::Handle)
    reply = @native request_derivative(request)::Vector{Any}
    (arguments, targets), flags, (needs_grad, numbers) = reply
    (; op, signature), head = callback, request_head(request)
    held, weights = something(callback.held, Any[]), Vector{Int}(numbers) .+ 1
    saved = left_by_forward(request)
    run = FirstRun(op, signature, head, Tuple(needs_grad), saved, held, weights)
    orders = Order[Order(filled, wanted) for (filled, wanted) in flags]
    has_backward = isempty(weights) && implements(backward, op, signature)
    d = Derivation(run, orders, has_backward && follows_backward(op))
    grads = derive(saved, d, arguments::Vector{Any}, targets::Vector{Any})
    foreach(copyto!, targets, grads)
    return nothing
end

# The results of the highest order, or none if they are zeros, by the first route that can follow it.
# An extension may have a shorter way for what its `forward` has `saved`.
function derive(@nospecialize(saved), d::Derivation, arguments, targets)
    order = length(d.orders)
    seeds = split_arguments(d, order, arguments)[1]
    is_linear = order > 1 || !d.is_written
    is_linear && all(seed -> iszero(on_host(seed)), seeds) && return Any[]
    first_failure = nothing
    for route in routes(d.run)
        outcome = attempt() do
            check_repeatable(d.run, targets)
            arrays = route.in_engine ? arguments : Any[host_copy(x) for x in arguments]
            return results_of(d, route, order, arrays, 0)
        end
        outcome isa Thrown || return outcome::Vector{Any}
        first_failure = something(first_failure, outcome)
        outcome.exception isa Union{Differs, OutOfMemoryError} && break
    end
    return throw(underivable(d, first_failure::Thrown))
end

function check_repeatable(run::FirstRun, targets::Vector{Any})
    is_sparse(@nospecialize(T)) = !(T <: Union{NDArray, Unsized})
    if any(is_sparse, output_types(run.signature)) ||
            any(x -> is_sparse(typeof(x)), targets)
        error("a sparse array can be followed only as a constant input")
    end
    holds_mutable_operator(run.op) &&
        error("it holds a mutable operator, which must not run twice")
    return nothing
end

function holds_mutable_operator(@nospecialize(op::NativeOp))
    isbits(op) && return false
    inner = reachable(NativeOp, Any[item for (_, item) in entries(op)])
    return any(x -> ismutable(x) || holds_mutable_operator(x), inner)
end

## Errors

# What to do about an operator that cannot be followed.
function derivation_advice(op::NativeOp)
    return "write NativeOps.backward(op::$(opname(op)), [ctx,] out_grad, in_data, out_data, in_grad)"
end

derivation_advice(::FunctionOp) = "give it a `backward`"

# The exception for a second run that has failed. That of an inner operator speaks for itself.
function underivable(d::Derivation, (; exception, backtrace)::Thrown)
    (exception isa OutOfMemoryError || passed_failure(exception) !== nothing) &&
        return exception
    while exception isa Union{CompositeException, TaskFailedException}
        exception isa CompositeException &&
            (exception = first(exception.exceptions); continue)
        exception, backtrace = last(current_exceptions(exception.task))
    end
    op, order = d.run.op, length(d.orders)
    frames = within_callback(frames_of(Vector{Any}(backtrace)))
    index = findfirst(is_users, frames)
    method = first(written_methods(d.is_written ? backward : forward, op))
    place = if index !== nothing
        " at $(basename(string(frames[index].file))):$(frames[index].line)"
    else
        is_own_file(string(method.file)) ? "" : " in the method at $(location(method))"
    end
    reason = first(split(sprint(showerror, exception), '\n'))
    exception isa FieldTypeError && (reason *= "; give that field a type parameter")
    advice = "make that code work for any AbstractFloat, or use stop_gradient on the inner " *
        "gradient if it is meant to be a constant"
    order == 1 && (advice = derivation_advice(op))
    what = order == 1 ? "the gradient" : "a derivative of order $order"
    return ArgumentError(
        "cannot derive $what of $(opname(op))$place: $reason. To differentiate it, $advice",
    )
end
