# The rules for running a `Graph`.

# Gives the outputs, and a function from their tangent to those of `params` and `inputs`.
function graph_rule(g::Graph, @nospecialize(params), @nospecialize(inputs::NamedTuple))
    names, paths = NativeOps.outline(g).variables, variable_paths(params)
    given = NativeOps.variable_values(g, params, inputs)
    arrays = NativeOps.adopt_values!(copy(given), names)
    y, pull = recorded(values -> g(Dict{Symbol, Any}(zip(names, values))), arrays)
    function pull_graph(@nospecialize(dy))
        by_params, by_inputs = Dict{Tuple, Any}(), Dict{Tuple, Any}()
        for (name, x, array, grad) in zip(names, given, arrays, pull(dy))
            x === nothing && continue
            table, path = haskey(inputs, name) ?
                (by_inputs, (name,)) :
                (by_params, paths(name))
            is_leaf(x) && (table[path] = input_tangent(x, array, grad, "a graph"))
        end
        return structural(params, by_params), structural(inputs, by_inputs)
    end
    return y, pull_graph
end

# A function that gives the path in `params` of a variable's value.
variable_paths(::Union{AbstractDict, NamedTuple}) = tuple

function variable_paths(@nospecialize(params))
    name(path) = foldl(NativeOps.child_name, path; init = NativeOps.ROOT_NAME)
    table = Dict{Symbol, Tuple}(name(path) => path for path in leaf_paths(params))
    return Base.Fix1(getindex, table)
end

graph_rule(::RuleConfig, g::Graph, params, inputs::NamedTuple) = graph_rule(
    g,
    params,
    inputs,
)

# Zygote keeps the gradient of a dictionary in a table of its own, and loses tangents that go round it.
# So the caller differentiates the look-up.
function graph_rule(
    config::RuleConfig{>:HasReverseMode},
    g::Graph,
    params::AbstractDict{Symbol},
    inputs::NamedTuple,
)
    names = filter(name -> haskey(params, name), NativeOps.outline(g).variables)
    isempty(names) && return graph_rule(g, params, inputs)
    arrays, pull_arrays = rrule_via_ad(config, d -> map(name -> d[name], names), params)
    found = Dict{Symbol, Any}(zip(names, arrays))
    y, pull = graph_rule(g, found, inputs)
    function pull_graph(@nospecialize(dy))
        dfound, dinputs = pull(dy)
        return pull_arrays(Any[tangent_at(dfound, (name,)) for name in names])[2], dinputs
    end
    return y, pull_graph
end

# What a rule that is called with no configuration passes on.
struct NoConfig <: RuleConfig{Union{}} end

function ChainRulesCore.rrule(g::Graph, params, input, more...; keywords...)
    return rrule(NoConfig(), g, params, input, more...; keywords...)
end

function ChainRulesCore.rrule(
    config::RuleConfig,
    g::Graph,
    params,
    input,
    more...;
    keywords...,
)
    inputs = NativeOps.named_inputs(g, params, (input, more...), values(keywords))
    y, pull = graph_rule(config, g, params, inputs)
    function graph_pullback(dy)
        dparams, dinputs = pull(dy)
        dinput = input isa NamedTuple ? dinputs : tangent_at(dinputs, keys(inputs))
        return NoTangent(), dparams, dinput
    end
    return y, graph_pullback
end

# A rule has no place for the tangents of keywords, so this one takes them for constants.
function ChainRulesCore.rrule(g::Graph, params; inputs...)
    y, pull = graph_rule(g, params, values(inputs))
    return y, dy -> (NoTangent(), first(pull(dy)))
end

# Whoever can differentiate code is therefore sent into the call, and finds them as an argument here.
@opt_out rrule(::RuleConfig{>:HasReverseMode}, ::Graph, ::Any)

function ChainRulesCore.rrule(
    config::RuleConfig,
    ::typeof(run_graph),
    g::Graph,
    params,
    inputs,
)
    y, pull = graph_rule(config, g, params, inputs)
    return y, dy -> (NoTangent(), NoTangent(), pull(dy)...)
end

@non_differentiable getindex(::Graph, ::Any)
