# Inference and runs. Rust does both, and stops to ask wherever a node is a Julia operator.

as_spec(::Nothing) = nothing
as_spec(reply::Vector{Any}) = (
    element_type(reply[1]),
    Tuple(reply[2]::Vector{Any}),
    reply[3:end]...,
)

# Rust's `Answer` for a node of `op`: an operator that can run if `bind`, and else only the specs.
# `place(op)` names the node, for an input that does not fit.
function answer_for(
    @nospecialize(op::NativeOp),
    given::Vector{Any},
    bind::Bool,
    place::Function,
)
    inputs, outputs = infer_specs(op, given, place)
    return bind ?
        (callback_operator(op, inputs, outputs), (), ()) :
        (nothing, inputs, outputs)
end

function answer_question(g::Graph, (id, inputs, outputs, node)::Vector{Any}, bind::Bool)
    object, given = GC.@preserve(g, rooted(id)), Any[as_spec(input) for input in inputs]
    if object isa NativeOp && outputs !== nothing
        return callback_operator(object, given, Any[as_spec(spec) for spec in outputs]),
            (),
            ()
    end
    place(_) = @native graph_place(g.handle, node, given)::String
    return answer_for(object, given, bind, place)
end

function check_variables(g::Graph, names)
    for name in names
        name in outline(g).variables && continue
        known = abridged(outline(g).variables, 12)
        throw(ArgumentError("the graph has no variable named $name; it has $known"))
    end
    return nothing
end

# Values by the names of variables. Those in a struct have the names that `save_arrays` gives them.
by_name(@nospecialize(params::Union{AbstractDict, NamedTuple})) = params

function by_name(@nospecialize(params))
    is_struct(params) &&
        !is_array(params) &&
        holds_arrays(params) &&
        return Dict{Symbol, Any}(named_leaves(params))
    throw(ArgumentError(
        "a graph's parameters are a dictionary, a named tuple or a struct of NDArrays, not a " *
            "$(typeof(params)); give inputs as keywords, as in g(params; data = x)",
    ))
end

# The value of each of the graph's variables, or `nothing`.
function variable_values(g::Graph, @nospecialize(params))
    if params isa AbstractDict && !(Symbol <: keytype(params) || isempty(params))
        throw(ArgumentError(
            "the keys of a graph's parameters are Symbols, not $(keytype(params))",
        ))
    end
    return lookup(by_name(params), outline(g).variables)
end

# The same, where `inputs` come before `params`.
Base.@nospecializeinfer function variable_values(
    g::Graph,
    @nospecialize(params),
    @nospecialize(inputs::NamedTuple),
)
    arrays = variable_values(g, params)
    for name in keys(inputs)
        index = findfirst(==(name), outline(g).variables)
        index === nothing ?
            check_variables(g, (name,)) :
            (arrays[index] = getfield(inputs, name))
    end
    return arrays
end

lookup(params, names::Vector{Symbol}) = Any[get(params, name, nothing) for name in names]

# Copies in the values that are plain arrays, to the device of the others.
function adopt_values!(values::Vector{Any}, names::Vector{Symbol})
    for (index, x) in enumerate(values)
        (x === nothing || x isa AnyNDArray) && continue
        if !(x isa Union{AbstractArray, Number})
            throw(ArgumentError(
                "the value of variable $(names[index]) is a $(typeof(x)), not an array",
            ))
        end
        other = findfirst(y -> y isa NDArray, values)
        values[index] = copy_in(x, other === nothing ? cpu() : device(values[other]))
    end
    return values
end

(g::Graph)(params = (;); inputs...) = run_graph(g, params, values(inputs))

function (g::Graph)(params, input, more...; keywords...)
    return run_graph(g, params, named_inputs(g, params, (input, more...), values(keywords)))
end

# The inputs of a call that gives them after `params`. Several are never matched by their order, since
# that of a graph's variables depends on how it was put together.
function named_inputs(
    g::Graph,
    @nospecialize(params),
    @nospecialize(given::Tuple),
    @nospecialize(keywords::NamedTuple),
)
    is_alone = length(given) == 1 && isempty(keywords)
    is_alone && given[1] isa NamedTuple && return given[1]
    lacking = outline(g).variables[map(isnothing, variable_values(g, params))]
    is_alone && length(lacking) == 1 && return NamedTuple{(lacking[1],)}(given)
    name = isempty(lacking) ? :data : lacking[1]
    throw(ArgumentError(
        "g(params, x) takes the value of the one variable that params lacks, but it lacks " *
            "$(isempty(lacking) ? "none" : abridged(lacking, 12)); name all the inputs, as in " *
            "g(params; $name = x) or g(params, (; $name = x))",
    ))
end

Base.@nospecializeinfer function run_graph(
    g::Graph,
    @nospecialize(params),
    @nospecialize(inputs::NamedTuple),
)
    (; variables, has_julia_nodes) = outline(g)
    arrays = adopt_values!(variable_values(g, params, inputs), variables)
    # A plan lasts until a method is defined. An operator that was bound inside a scope or under a
    # logger would carry those into later runs, so there it is bound each time.
    host = has_julia_nodes ?
        (get_world_counter(), dynamic_scope() !== nothing) :
        (UInt(0), false)
    run, reply = @queue graph_run(g.handle, arrays, host)::Vector{Any}
    if run isa Handle
        try
            reply = finish_run(g, run, reply)
        finally
            release(run)
        end
    end
    outline(g).has_state && foreach(has_values, reply::Vector{Any})
    return length(reply::Vector{Any}) == 1 ? reply[1]::AnyNDArray : Tuple(reply)
end

# Answers the questions of each segment of a run, and queues it. Rust asks for a wait between two.
function finish_run(g::Graph, run::Handle, question::Union{Nothing, Vector{Any}})
    outputs = nothing
    while outputs === nothing
        op = question === nothing ? nothing : answer_question(g, question, true)[1]
        question = @native graph_answer(run, op)::Union{Nothing, Vector{Any}}
        question === nothing &&
            (outputs = @queue graph_queue(run)::Union{Nothing, Vector{Any}})
    end
    return outputs
end

# A keyword's value as a type, or `nothing`, and a size. It is a size, `T => size`, or an array to take both from.
function given_spec(name::Symbol, @nospecialize(value))
    # A vector of integers is more likely a misspelled size than a sample input.
    if value isa AbstractArray{<:Element} && !(value isa Vector{Int})
        return (eltype(value), size(value), storage_code(storage(value)))
    end
    T, dims = value isa Pair ? value : (nothing, value)
    if T isa Union{Nothing, Type} && dims isa Tuple && is_valid(infer_shape, dims)
        return (T, as_dims(dims), nothing)
    end
    advice = "give a size such as (784, 100), or a type and a size such as Int64 => (100,)"
    throw(ArgumentError("$name is $(repr(value)); $advice"))
end

# Rust's inference, given the keywords and the `existing` arrays. A length that the data decides is the
# `assumed` one, or else inference `stops` there or throws.
function start_inference(
    g::Graph,
    @nospecialize(existing),
    @nospecialize(shapes::NamedTuple),
    stops::Bool = false,
    assumed::Union{Nothing, Int} = nothing,
)
    check_variables(g, keys(shapes))
    given = Any[]
    for (name, value) in zip(outline(g).variables, variable_values(g, existing))
        value = get(shapes, name, value)
        push!(given, value === nothing ? nothing : given_spec(name, value))
    end
    return @native graph_start_inference(g.handle, given, stops, assumed)::Handle
end

function finish_inference(g::Graph, inference::Handle)
    question = @native graph_infer(inference, nothing)
    while question !== nothing
        question = @native graph_infer(inference, answer_question(g, question, false))
    end
    return nothing
end

function inferred_specs(g::Graph, inference::Handle)
    finish_inference(g, inference)
    lists = @native graph_inferred(inference)::Vector{Any}
    release(inference)
    return Any[as_spec(spec) for list in lists for spec in list]
end

is_sized(@nospecialize(spec)) = spec !== nothing && spec[2] isa Dims

# Lengths to try for those that the data decides: small ones, and ones with many divisors.
const TRIAL_LENGTHS = (1, 2, 60, 720720)

# The specs of the variables and of the outputs. Operators infer only from whole sizes, so what follows
# a length that the data decides is inferred for several, and what they all agree on is kept.
function infer_graph(g::Graph, @nospecialize(existing), @nospecialize(shapes::NamedTuple))
    infer(assumed) = inferred_specs(g, start_inference(g, existing, shapes, true, assumed))
    specs, trials = infer(nothing), Vector{Any}[]
    for assumed in (nothing in specs ? TRIAL_LENGTHS : ())
        try
            push!(trials, infer(assumed))
        catch e
            e isa InterruptException && rethrow()
        end
    end
    if length(trials) > 1
        specs = Any[
            spec === nothing ? reduce(common_spec, getindex.(trials, i)) : spec
            for (i, spec) in enumerate(specs)
        ]
    end
    count = length(outline(g).variables)
    return specs[1:count], specs[(count + 1):end]
end

function common_spec(@nospecialize(a), @nospecialize(b))
    (a === nothing || b === nothing || length(a[2]) != length(b[2])) && return nothing
    return (a[1], map((m, n) -> m === n ? m : nothing, a[2], b[2]), a[3:end]...)
end

"""
    infer_shape(g::Graph; sizes...) -> (; arguments, outputs, aux)

Dictionaries of the sizes of a graph's arguments, outputs and auxiliary states, given the sizes of
some variables. `label = Int64 => (100,)` gives an element type too. A length that the data decides is
`nothing`, and so is a whole size that cannot be told without the data.

```julia
net = operator("FullyConnected"; num_hidden = 10)(Variable(:data); name = :fc)
infer_shape(net; data = (784, 100)).arguments[:fc_weight]    # (784, 10)
```
"""
function infer_shape(g::Graph; sizes...)
    variables, outputs = infer_graph(g, (;), values(sizes))
    is_auxiliary = outline(g).is_auxiliary
    function table(names, specs)
        Size = all(is_sized, specs) ? Dims : Union{Nothing, Tuple}
        return Dict{Symbol, Size}(
            name => spec === nothing ? nothing : spec[2]
            for (name, spec) in zip(names, specs)
        )
    end
    return (;
        arguments = table(list_arguments(g), variables[map(!, is_auxiliary)]),
        outputs = table(list_outputs(g), outputs),
        aux = table(list_auxiliary_states(g), variables[is_auxiliary]),
    )
end

"""
    init_params(g::Graph, [existing]; sizes...) -> Dict{Symbol,NDArray}

Fresh values for the variables that are neither named in `sizes` nor keys of `existing`: Glorot's
uniform distribution for names that end in `weight`, ones for `gamma` and `var`, and otherwise zeros.
`sizes` are as for [`infer_shape`](@ref), and elements are `Float32` unless a type is given.
`NativeOps.seed!` makes the values reproducible, and [`init_param`](@ref) lets an operator choose.

```julia
net = operator("FullyConnected"; num_hidden = 10)(Variable(:data); name = :fc)
keys(init_params(net; data = (784, 100)))    # :fc_weight and :fc_bias
```
"""
function init_params(g::Graph, existing = (;); sizes...)
    return fresh_parameters(g, by_name(existing), values(sizes))
end

function fresh_parameters(
    g::Graph,
    @nospecialize(existing),
    @nospecialize(sizes::NamedTuple),
)
    specs, _ = infer_graph(g, existing, sizes)
    arrays = filter(x -> x isa NDArray, variable_values(g, existing))
    target = isempty(arrays) ? cpu() : device(arrays[1])
    owners = Dict{Symbol, Tuple{NativeOp, Symbol}}()
    for node in graph_nodes(g; only_julia = true)
        node.object isa NativeOp || continue
        arguments = input_names(node.object, length(node.inputs))
        for (variable, argument) in zip(node.input_names, arguments)
            get!(owners, Symbol(variable), (node.object, Symbol(argument)))
        end
    end
    params = Dict{Symbol, NDArray}()
    for (name, spec) in zip(outline(g).variables, specs)
        (haskey(sizes, name) || haskey(existing, name)) && continue
        is_sized(spec) ||
            throw(ArgumentError(
                "the size of $name cannot be inferred, since it follows a result whose size the data decides; give it",
            ))
        T, dims = spec
        params[name] = first_value(get(owners, name, nothing), name, T, dims, target)
    end
    return params
end

function first_value(
    owner,
    name::Symbol,
    T::Type,
    @nospecialize(dims::Dims),
    target::Device,
)
    if owner !== nothing
        op, argument = owner
        default = which(init_param, Tuple{NativeOp, Any, Any})
        if which(init_param, Tuple{typeof(op), Symbol, typeof(dims)}) !== default
            value = init_param(op, argument, dims)
            value isa Number && return NDArray{T}(fill(value, dims); device = target)
            value isa AbstractArray &&
                size(value) == dims &&
                return NDArray{T}(value; device = target)
            problem = "init_param gave a $(summary(value)) for $name, which has size $dims"
            throw(DimensionMismatch("$(opname(op)): $problem"))
        end
    end
    value = by_rule(name, T, dims)
    return target == cpu() ? value : NDArray(value; device = target)
end

"""
    NativeOps.init_param(op, name::Symbol, shape)

The first value of a graph's variable that is the argument or state `name` of `op`: an array of size
`shape`, or a number to fill one with. The default is the rule of [`init_params`](@ref).

```julia
struct Gain <: NativeOp end
NativeOps.list_arguments(::Gain) = ["data", "gain"]
NativeOps.init_param(::Gain, name, shape) = fill(0.5, shape)
```
"""
init_param(::NativeOp, name, shape) = by_rule(Symbol(name), Float32, as_dims(shape))

function by_rule(name::Symbol, T::Type, @nospecialize(dims::Dims))
    text, shape = String(name), reverse(dims)
    if endswith(text, "weight") && T <: AbstractFloat
        # The last two dimensions count the inputs and outputs, and the others are a kernel's.
        fans = length(dims) < 2 ?
            1 + prod(dims) :
            prod(dims[1:(end - 2)]) * sum(dims[(end - 1):end])
        bound = sqrt(6 / max(fans, 1))
        return operator("_random_uniform"; low = -bound, high = bound, shape, dtype = T)()
    end
    return NDArray(fill(T(endswith(text, "gamma") || endswith(text, "var")), dims))
end
