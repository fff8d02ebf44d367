# The rules for running a `Graph`.

# Gives the outputs, and a function from their tangent to those of `params` and `inputs`.
function graph_rule(
    config::RuleConfig,
    g::Graph,
    @nospecialize(params),
    @nospecialize(inputs::NamedTuple),
)
    names, path_of = NativeOps.outline(g).variables, variable_paths(params)
    given = NativeOps.variable_values(g, params, inputs)
    arrays = NativeOps.adopt_values!(copy(given), names)
    y, pull = recorded(values -> g(Dict{Symbol, Any}(zip(names, values))), arrays)
    floats = findall(is_leaf, given)
    of_inputs = filter(index -> haskey(inputs, names[index]), floats)
    of_params = setdiff(floats, of_inputs)
    paths = Tuple[path_of(names[index]) for index in of_params]
    assemble = assembler(config, params, paths)
    function pull_graph(@nospecialize(dy))
        grads = pull(dy)
        tangent(index::Int) = input_tangent(
            given[index],
            arrays[index],
            grads[index],
            "a graph",
        )
        by_params = Dict{Tuple, Any}(zip(paths, map(tangent, of_params)))
        by_inputs = Dict{Tuple, Any}(
            (names[index],) => tangent(index)
            for index in of_inputs
        )
        return assemble(by_params), structural(inputs, by_inputs)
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
    y, pull = graph_rule(NoConfig(), g, params, values(inputs))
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
