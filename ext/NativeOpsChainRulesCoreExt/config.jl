# What a rule gets that asks its caller to differentiate a function: a gradient by tracked numbers.

struct Config <: RuleConfig{Union{HasReverseMode, NoForwardsMode}} end

function ChainRulesCore.rrule_via_ad(config::Config, f, args...; options...)
    found = rrule(config, f, args...; options...)
    return found === nothing ? derived_rule((f, args...); options...) : found
end

# The result of a call that is given as a tuple of the function and its arguments.
apply(call::Tuple; options...) = first(call)(Base.tail(call)...; options...)

depth_of(arrays::Vector{Any}) = maximum(x -> nesting(eltype(x)), arrays; init = 0)

# Like `rrule(call...)`, with a pullback that runs the call again on tracked numbers.
function derived_rule(@nospecialize(call::Tuple); options...)
    y = apply(call; options...)
    function derived_pullback(@nospecialize(dy))
        tangents = Dict{Tuple, Any}(
            path =>
                @not_implemented("a field of a concrete type, or a sparse or complex value")
            for path in leaf_paths(call)
        )
        paths = followable(call, leaf_paths(call))
        filter!(path -> !(unwrapped(part_at(call, path)) isa NDArray), paths)
        grads = derived_gradients(call, paths, y, dy; options...)
        for (path, grad) in zip(paths, grads)
            tangents[path] = projected(part_at(call, path), grad)
        end
        dcall = structural(call, tangents)
        return ntuple(index -> tangent_at(dcall, (index,)), length(call))
    end
    return y, derived_pullback
end

# The gradients of the leaves of `call` at `paths`, given its result `y` and the tangent of that.
function derived_gradients(
    @nospecialize(call::Tuple),
    paths::Vector{Tuple},
    @nospecialize(y),
    @nospecialize(dy);
    options...,
)
    inputs, places = leaf_arrays(call, paths), leaf_paths(y)
    outputs, depth = leaf_arrays(y, places), depth_of(inputs)
    all(NativeOps.is_floats, outputs) ||
        throw(ArgumentError("the gradient of a complex result cannot be derived"))
    S = tracked_type(Float64, depth)
    seeds = Any[
        dense(S, output, tangent_at(dy, at))
        for (output, at) in zip(outputs, places)
    ]
    function run(numbers::Vector{Any})
        again = apply(with_leaves(call, paths, numbers); options...)
        return Any[at_depth(array, depth + 1) for array in leaf_arrays(again, places)]
    end
    wanted = fill(true, length(inputs))
    results, grads = NativeOps.pull_numbers(run, inputs, wanted, seeds, depth, true)
    check_reproduced(Returns(true), results, outputs, inputs)
    return grads
end
