# Graphs and checkpoints in MXNet's files.

"""
    load_graph(path) -> Graph

Read a graph from MXNet's symbol JSON, in any spelling since version 0.8. Its `Custom` nodes need
[`register_op`](@ref) first, and an extension library's operators need `load_library`. An error
lists every operator that is missing and every node that is refused.

```julia
path = tempname()
save_graph(path, relu.(Variable(:x)))
list_arguments(load_graph(path))    # [:x]
```
"""
function load_graph(path::AbstractString)
    document, nodes = @native read_graph(path)::Vector{Any}
    types, made, refused = Dict(custom_types()), Any[], Any[]
    for (name, pairs) in nodes
        attrs = attribute_table(pairs)
        T = get(types, get(attrs, "op_type", nothing), nothing)
        T === nothing && continue
        op = from_attributes(T, attrs)
        if op isa Refusal
            push!(refused, ((name, attrs), op.reason))
        else
            push!(made, ((name, attrs), deferred(op, name_lists(op, 1))))
        end
    end
    g = Graph(@native build_graph(document, made, refused)::Handle)
    release(document)
    return g
end

# Rust's document for `g`. `shapes` has the size of each variable that has a value.
function document_of(g::Graph, shapes::Dict{Symbol, Dims})
    forms = Any[]
    for node in graph_nodes(g; only_julia = true)
        sizes = Any[get(shapes, Symbol(name), nothing) for name in node.input_names]
        push!(
            forms,
            (
                node.position,
                saved_form(node.object, node.attrs, sizes, "node $(node.name)")...,
            ),
        )
    end
    return @native describe_graph(g.handle, forms)::Handle
end

"""
    save_graph(path, g::Graph)

Write `g` as symbol JSON that MXNet 1.9.1 loads. A Julia operator becomes a `Custom` node, so its type
needs [`register_op`](@ref). Layers that MXNet lacks, such as [`lstm`](@ref), load only here. On any
error an existing file is left as it was.

```julia
save_graph(tempname(), relu.(Variable(:x)))
```
"""
function save_graph(path::AbstractString, g::Graph)
    return @native save_graph(document_of(g, Dict{Symbol, Dims}()), path, nothing)::Nothing
end

function checkpoint_files(prefix::AbstractString, epoch::Integer)
    epoch < 0 && throw(ArgumentError("the epoch of a checkpoint cannot be $epoch"))
    return "$prefix-symbol.json", "$prefix-$(string(epoch; pad = 4)).params"
end

"""
    load_checkpoint(prefix, epoch) -> (g, params)

Read MXNet's pair of files, such as `prefix-symbol.json` and `prefix-0003.params`. `params` is a
`Dict{Symbol,NDArray}` of both the arguments and the auxiliary states.

```julia
prefix = tempname()
save_checkpoint(prefix, 3, Variable(:w) * Variable(:x), Dict(:w => NDArray([1.0 2.0])))
g, params = load_checkpoint(prefix, 3)
Array(g(params; x = [3.0, 4.0]))    # [11.0]
```
"""
function load_checkpoint(prefix::AbstractString, epoch::Integer)
    graph_file, array_file = checkpoint_files(prefix, epoch)
    g = load_graph(graph_file)
    return g, parameter_table(@queue load_parameters(g.handle, array_file)::Vector{Any})
end

function parameter_table(entries::Vector{Any})
    T = all(entry -> entry[2] isa NDArray, entries) ? NDArray : AbstractArray
    return Dict{Symbol, T}(Symbol(entry[1]) => entry[2] for entry in entries)
end

"""
    save_checkpoint(prefix, epoch, g::Graph, params)

Wait for the values in `params` of the variables of `g`, and write them and `g` as MXNet's pair of
files. Other keys are ignored. Neither file is replaced until both are complete, so a failed array or a
full disk leaves an older checkpoint whole.

```julia
net = operator("FullyConnected"; num_hidden = 10)(Variable(:data))
save_checkpoint(tempname(), 0, net, init_params(net; data = (784, 1)))
```
"""
function save_checkpoint(prefix::AbstractString, epoch::Integer, g::Graph, params)
    graph_file, array_file = checkpoint_files(prefix, epoch)
    names = outline(g).variables
    arrays = adopt_values!(variable_values(g, params), names)
    shapes = Dict{Symbol, Dims}(
        name => size(x)
        for (name, x) in zip(names, arrays)
        if x !== nothing
    )
    document = document_of(g, shapes)
    return with_ticket(() -> @native start_checkpoint(g.handle, arrays)::Handle) do ticket
        @native save_graph(document, graph_file, (ticket, array_file))::Nothing
    end
end

# The name and aliases of each built-in operator, which is all that a file can use without a library.
builtin_names() = [Vector{String}(names) for names in @native graph_registry()::Vector{Any}]
builtin_samples(name::String) = @native graph_samples(name)::Vector{Any}
