# Recording a call for a rule, and the rule of an operator.

# As under `gradient`, a rule's call is in training mode unless `with_training` inside says otherwise.
const TRAINING = :NativeOps_rules_train

rules_train() = get(task_local_storage(), TRAINING, true)::Bool

function ChainRulesCore.rrule(
    config::RuleConfig{>:HasReverseMode},
    ::typeof(with_training),
    f,
    flag::Bool,
)
    y, pull = task_local_storage(TRAINING, flag) do
        return with_training(() -> rrule_via_ad(config, f), flag)
    end
    return y, dy -> (NoTangent(), only(pull(dy)), NoTangent())
end

# Records `run(inputs)`, and follows those that are `NDArray`s of floats. Gives its result, and a
# function from a tangent of that to the gradient of each input, or `nothing`.
function recorded(@nospecialize(run), inputs::Vector{Any}, is_train::Bool = rules_train())
    followed = findall(x -> x isa NDArray{<:AbstractFloat}, inputs)
    # A recording needs an array among its results, and a sparse one does not count.
    (y, _), back = record((inputs[followed],); may_be_constant = true) do arrays
        @nospecialize
        given = setindex!(copy(inputs), arrays, followed)
        return with_training(() -> run(given), is_train), NativeOps.ones(0)
    end
    function pull(@nospecialize(dy))
        grads = Vector{Any}(nothing, length(inputs))
        seeds = seeds_for(y, dy)
        seeds === nothing || (grads[followed] = only(back((seeds, nothing))))
        return grads
    end
    return y, pull
end

# Zygote would otherwise compile its way into the engine for minutes, and fail there.
function ChainRulesCore.rrule(::typeof(recorded), args...)
    throw(ArgumentError(
        "the rules of NativeOps give first derivatives only; for higher ones use NativeOps.gradient " *
            "or NativeOps.hessian on NDArrays",
    ))
end

# What `back` takes for the tangent `dy` of `y`, which is `nothing` for zero.
function seeds_for(@nospecialize(y), @nospecialize(dy))
    dy = tangent_at(dy, ())
    dy isa AbstractZero && return nothing
    if y isa Tuple && !(dy isa NotImplemented)
        dy isa Union{Tuple, Tangent, Vector} && length(dy) == length(y) ||
            throw(ArgumentError(
                "a result of $(length(y)) arrays needs a tangent for each, not a $(typeof(dy))",
            ))
        return Tuple(Any[seeds_for(y[i], dy[i]) for i in eachindex(y)])
    end
    y isa SparseNDArray && throw(ArgumentError("a sparse result has no gradient"))
    eltype(y) <: Integer && return nothing
    dy isa NotImplemented && throw(no_gradient(dy))
    return unwrapped(projected(y, dy))
end

# The tangent of the input `x`, which went into the engine as `array`, given the gradient of that.
function input_tangent(@nospecialize(x), @nospecialize(array), @nospecialize(grad), name)
    grad === nothing || return projected(x, grad)
    array isa NDArray{<:AbstractFloat} && return ZeroTangent()
    array isa SparseNDArray{<:AbstractFloat} || return NoTangent()
    return unfollowed("a sparse input of $name", "make it dense")
end

function ChainRulesCore.rrule(op::Union{NativeOp, Operator}, inputs...; name = nothing)
    NativeOps.is_symbolic(op, inputs, name) &&
        return op(inputs...; name), _ -> map(Returns(NoTangent()), (op, inputs...))
    # Inside a derived gradient, the call itself is followed.
    has_tracked(inputs) && return nothing
    arrays = collect(Any, NativeOps.as_ndarrays(op, inputs))
    mode = (; is_train = rules_train(), random = NativeOps.random_state())
    y, pull = recorded(arrays -> op(arrays...), arrays)
    function operator_pullback(dy)
        tangents = input_tangent.(collect(Any, inputs), arrays, pull(dy), Ref(opname(op)))
        return (field_tangents(op, arrays, mode, y, dy), tangents...)
    end
    return y, operator_pullback
end

@non_differentiable operator(::Any)
