# Models in ONNX's files.

"""
    load_onnx(path) -> (g, params)

Read an ONNX model as a [`Graph`](@ref) with the file's names, and a `Dict{Symbol,NDArray}` of its
weights. Every array has its dimensions reversed, and those that the file leaves free stay free. An
error lists everything that is not supported; [`register_op`](@ref) can supply a missing operator.

```julia
path = tempname()
save_onnx(path, relu.(Variable(:x)); x = (2, :batch))
net, params = load_onnx(path)
Array(net(params; x = Float32[-1 2; 3 -4]))    # [0 2; 3 0]
```
"""
function load_onnx(path::AbstractString)
    types = Dict(
        kind => entry
        for entry in custom_types()
        for kind in onnx_kinds(entry.first)
    )
    model, nodes = @native read_onnx(path, collect(String, keys(types)))::Vector{Any}
    try
        supplied = map(nodes) do (position, kind, attrs, inputs)
            name, T = types[kind]
            op = from_attributes(T, attribute_table(attrs))
            op isa Refusal && return (position, nothing, op.reason)
            return (position, deferred(op, name_lists(op, inputs)), name)
        end
        handle, weights = @queue build_onnx(model, supplied)::Vector{Any}
        return Graph(handle), parameter_table(weights)
    finally
        release(model)
    end
end

# The domain of a Julia operator that is registered without one.
const OWN_DOMAIN = "nativeops"

# The domain and the type under which an operator that is registered as `name` is saved.
function onnx_type(name::String)
    occursin("::", name) || return (OWN_DOMAIN, name)
    domain, type = rsplit(name, "::"; limit = 2)
    return (domain == "ai.onnx" ? "" : String(domain), String(type))
end

# The kinds of node that it stands in for. ONNX's own have no domain.
function onnx_kinds(name::String)
    domain, type = onnx_type(name)
    return (isempty(domain) ? type : "$domain::$type", name)
end

"""
    save_onnx(path, g::Graph, params = (;); sizes...)

Wait for the values in `params` of the variables of `g`, and write them and `g` as an ONNX model. Every
other variable is an input, and needs a size unless it declares one. A `Symbol` in a size is a free
length, and `Int64 => (:batch,)` gives an element type too. On any error an existing file is left as it was.

```julia
path = tempname()
net = relu.(operator("FullyConnected"; num_hidden = 10)(Variable(:data)))
save_onnx(path, net, init_params(net; data = (784, 1)); data = (784, :batch))
net, params = load_onnx(path)
size(net(params; data = ones(Float32, 784, 5)))    # (10, 5)
```
"""
function save_onnx(path::AbstractString, g::Graph, params = (;); sizes...)
    return write_onnx(path, g, params, values(sizes))
end

function write_onnx(path, g::Graph, @nospecialize(params), @nospecialize(sizes::NamedTuple))
    check_variables(g, keys(sizes))
    names, arrays = outline(g).variables, variable_values(g, params)
    inputs = Any[]
    for (index, declared) in enumerate(@native onnx_inputs(g.handle)::Vector{Any})
        if haskey(sizes, names[index])
            arrays[index] = nothing
            push!(inputs, onnx_input(names[index], sizes[names[index]]))
        elseif declared === nothing || arrays[index] !== nothing
            push!(inputs, nothing)
        else
            push!(
                inputs,
                (nothing, Any[something(len, Symbol(name)) for (len, name) in declared]),
            )
        end
    end
    adopt_values!(arrays, names)
    weights = Any[x for x in arrays if x !== nothing]
    dimension(dim) = dim isa Symbol ? (nothing, String(dim)) : (dim, "")
    roles = Any[
        (
            x !== nothing,
            input === nothing ? nothing : Any[dimension(dim) for dim in input[2]]
        )
        for (x, input) in zip(arrays, inputs)
    ]
    forms = Any[
        (node.position, onnx_form(node))
        for node in graph_nodes(g; only_julia = true)
        if node.object isa NativeOp
    ]
    function describe(trials, failure)
        try
            return @native describe_onnx(g.handle, roles, trials, failure, forms)::Handle
        finally
            foreach(release, trials)
        end
    end
    model = try
        describe(trial_inferences(g, arrays, inputs, false)...)
    catch exception
        exception isa ArgumentError || rethrow()
        # A node may follow a length that the data decides. Those are then tried like the free ones.
        trials, failure = trial_inferences(g, arrays, inputs, true)
        length(trials) > 1 || rethrow()
        describe(trials, failure)
    end
    return with_ticket(() -> @native start_snapshot(weights, nothing)::Handle) do ticket
        @native save_onnx(model, path, ticket)::Nothing
    end
end

# The element type, or `nothing`, and the dimensions that a keyword of `save_onnx` gives.
function onnx_input(name::Symbol, @nospecialize(value))
    dims = value isa Pair ? value.second : value
    dims isa Tuple ||
        return (spec = given_spec(name, value); (spec[1], collect(Any, spec[2])))
    # Lengths stand in for the names, so that the rest is checked as usual.
    sample = map(dim -> dim isa Symbol ? 1 : dim, dims)
    T, = given_spec(name, value isa Pair ? value.first => sample : sample)
    return (T, collect(Any, dims))
end

# For each trial, the length of the first free dimension, by how much the next is longer, and a length
# for those that the data decides.
const TRIAL_SIZES = ((2, 1, 3), (3, 2, 2), (64, 32, 67), (160, 64, 163))

# A free dimension is known by its name, or if it has none, by its input and its axis.
free_key(dim::Symbol, input::Int, axis::Int) = dim in (Symbol(""), :?) ? (input, axis) : dim

# Inferences for several lengths of the free dimensions, and the message of one that failed. Dimensions
# of equal lengths could be taken for each other, so only those are equal that the graph needs to be.
function trial_inferences(g::Graph, arrays::Vector{Any}, inputs::Vector{Any}, assumes::Bool)
    free, by_depth = Any[], Dict{Int, Vector{Any}}()
    for (index, input) in enumerate(inputs)
        for (axis, dim) in enumerate(input === nothing ? () : input[2])
            dim isa Symbol || continue
            push!(free, free_key(dim, index, axis))
            push!(get!(Vector{Any}, by_depth, length(input[2]) - axis), last(free))
        end
    end
    unique!(free)
    infer(classes) = infer_classes(g, arrays, inputs, classes, assumes)
    trials, failure = infer(Dict{Any, Int}(zip(free, 0:length(free))))
    (length(trials) > 1 || length(free) < 2) && return trials, failure
    classes = Dict{Any, Int}(key => 0 for key in free)
    trials, failure = infer(classes)
    length(trials) > 1 || return trials, failure
    for group in [collect(values(by_depth)); [Any[key] for key in free]]
        split = Dict{Any, Any}(key => (class, key in group) for (key, class) in classes)
        kinds = unique(split[key] for key in free)
        length(kinds) > maximum(values(classes)) + 1 || continue
        finer = Dict{Any, Int}(key => findfirst(==(split[key]), kinds) - 1 for key in free)
        attempt = infer(finer)
        length(attempt[1]) > 1 && ((classes, (trials, failure)) = (finer, attempt))
    end
    return trials, failure
end

# The trials in which the free dimensions of one class have one length.
function infer_classes(
    g::Graph,
    arrays::Vector{Any},
    inputs::Vector{Any},
    classes::Dict{Any, Int},
    assumes::Bool,
)
    trials, failure = Handle[], nothing
    for (first, step, assumed) in TRIAL_SIZES
        given = Any[]
        for (index, (name, x, input)) in enumerate(zip(
                outline(g).variables,
                arrays,
                inputs,
            ))
            trial((axis, dim)) = dim isa Symbol ?
                first + step * classes[free_key(dim, index, axis)] :
                dim
            if x !== nothing
                push!(given, given_spec(name, eltype(x) => size(x)))
            else
                push!(
                    given,
                    input === nothing ?
                        nothing :
                        (input[1], Tuple(map(trial, enumerate(input[2]))), nothing),
                )
            end
        end
        try
            inference = @native graph_start_inference(
                g.handle,
                given,
                true,
                assumes ? assumed : nothing,
            )::Handle
            finish_inference(g, inference)
            push!(trials, inference)
        catch exception
            exception isa InterruptException && rethrow()
            failure = "inference failed: " * sprint(showerror, exception)
        end
        isempty(classes) && !assumes && break
    end
    return trials, failure
end

# The domain, the type and the attributes of a Julia operator's node.
function onnx_form(node::GraphNode)
    op = node.object
    _, attrs = saved_form(op, node.attrs, nothing, "node $(node.name)")
    name = pop!(attrs, "op_type")
    kind(key) = hasfield(typeof(op), Symbol(key)) ?
        attribute_kind(fieldtype(typeof(op), Symbol(key)), getfield(op, Symbol(key))) :
        "text"
    return (onnx_type(name)..., Any[(key, kind(key), text) for (key, text) in attrs])
end

# The type of attribute that holds `value` exactly, and loads as such in a field that is declared as `T`.
function attribute_kind(@nospecialize(T::Type), @nospecialize(value))
    value isa Bool && return T === Bool ? "bool" : "text"
    value isa Integer && return "int"
    value isa AbstractFloat &&
        return isequal(parse(typeof(value), string(Float32(value))), value) ?
            "float" :
            "text"
    value isa Vector || value isa Tuple && T <: Tuple || return "text"
    kinds = unique(attribute_kind(Any, item) for item in value)
    return kinds in (["int"], ["float"]) ? only(kinds) * "s" : "text"
end
