# A `FunctionOp` with no `backward` takes its gradient from its function's rule, if there is one.

# What the first run leaves for the gradient: the rule's result and pullback.
struct Ruled
    y::Any
    pull::Any
end

rule_for(call::Tuple, is_train::Bool) = task_local_storage(TRAINING, is_train) do
    found = rrule(Config(), call...)
    return found === nothing ? nothing : Ruled(found...)
end

function NativeOps.forward(op::FunctionOp{<:Any, Nothing}, ctx, in_data, (y,))
    call = (op.f, map(copy, in_data)...)
    # The engine, which may follow a second run, would pass over a rule.
    in_engine = any(x -> x isa NDArray, in_data)
    result = if eltype(y) <: Tracked
        followed_result(call, ctx.is_train)
    elseif any(ctx.needs_grad) || in_engine
        ctx.saved = rule_for(map(on_host, call), ctx.is_train)
        ctx.saved !== nothing && in_engine && error("its rule needs plain arrays")
        ctx.saved === nothing ? apply(call) : ctx.saved.y
    else
        apply(call)
    end
    return NativeOps.store_function_result!(y, result)
end

# The gradients of the leaves of `call` at `paths`, by its rule. They are tracked `depth` deep.
function ruled_gradients(
    rule::Ruled,
    @nospecialize(call::Tuple),
    paths::Vector{Tuple},
    seed::Array,
    depth::Int,
)
    tangents = rule.pull(projected(rule.y, seed))
    if !(tangents isa Union{Tuple, Tangent}) || length(tangents) != length(call)
        throw(ArgumentError(
            "the pullback of $(NativeOps.described(first(call))) must return a tuple of " *
                "$(length(call)) tangents, for the function and its inputs, not a $(typeof(tangents))",
        ))
    end
    function gradient_at(path::Tuple)
        leaf = part_at(call, path)
        T = tracked_type(plain_type(eltype(leaf)), depth)
        return dense(T, leaf, tangent_at(tangents, path))
    end
    return Any[gradient_at(path) for path in paths]
end

# The usual case, a first derivative by the inputs, needs no second run.
function NativeOps.derive(rule::Ruled, d::NativeOps.Derivation, arguments, targets)
    length(d.orders) == 1 && isempty(d.run.weights) ||
        return NativeOps.derive(nothing, d, arguments, targets)
    (; filled, wanted) = only(d.orders)
    (seed,), inputs, _ = NativeOps.split_arguments(d, 1, arguments)
    paths = Tuple[(index + 1,) for index in findall(wanted)]
    found = ruled_gradients(rule, (d.run.op.f, inputs...), paths, on_host(seed), 0)
    grads = NativeOps.placed(found, wanted)
    return Any[
        wanted[index] ? grads[index] : zeros(eltype(inputs[index]), size(inputs[index]))
        for index in findall(filled)
    ]
end

# The result of a call on tracked numbers. With a rule it is one step on their tape, and a derivative
# of higher order is that of the rule.
function followed_result(@nospecialize(call::Tuple), is_train::Bool)
    paths = filter(path -> eltype(part_at(call, path)) <: Tracked, leaf_paths(call))
    isempty(paths) && return apply(call)
    with(arrays::Vector{Any}) = with_leaves(call, paths, arrays)
    numbers = leaf_arrays(call, paths)
    plain = with(Any[plain_values(array) for array in numbers])
    rule = rule_for(plain, is_train)
    rule === nothing && return apply(call)
    function run(arrays::Vector{Any})
        depth_of(arrays) == 0 && return Any[as_array(rule.y)]
        return Any[as_array(followed_result(with(arrays), is_train))]
    end
    function pull(arrays::Vector{Any}, (seed,)::Vector{Any}, wanted::Vector{Bool})
        grads = if depth_of(arrays) == 0
            ruled_gradients(rule, plain, paths[wanted], seed, 0)
        else
            followed_gradients(rule, plain, with(arrays), paths[wanted], seed, is_train)
        end
        return NativeOps.placed(grads, wanted)
    end
    return only(NativeOps.block(run, pull, numbers))
end

# The gradients for a `call` on tracked numbers, whose values are those of `plain`. Many a rule takes
# only plain floats. The function is then followed instead, if the rule is seen to be its derivative.
function followed_gradients(
    rule::Ruled,
    @nospecialize(plain::Tuple),
    @nospecialize(call::Tuple),
    paths::Vector{Tuple},
    seed::Array,
    is_train::Bool,
)
    outcome = NativeOps.attempt() do
        own = rule_for(call, is_train)
        own === nothing && error("its rule takes only plain floats")
        return ruled_gradients(own, call, paths, seed, depth_of(leaf_arrays(call, paths)))
    end
    outcome isa NativeOps.Thrown || return outcome
    derived = NativeOps.attempt() do
        probe = randn(Random.Xoshiro(0), size(seed))
        expected = ruled_gradients(rule, plain, paths, probe, 0)
        found = derived_gradients(plain, paths, rule.y, probe)
        check_reproduced(
            Returns(true),
            Any[map(oftype, expected, found)...],
            expected,
            Any[],
        )
        return derived_gradients(call, paths, apply(call), seed)
    end
    return derived isa NativeOps.Thrown ? throw(outcome.exception) : derived
end
