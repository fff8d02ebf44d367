# Graphs: making them, and what they are made of.

# The variables in Rust's order, and whether any node is a Julia operator.
struct Outline
    variables::Vector{Symbol}
    is_auxiliary::Vector{Bool}
    has_julia_nodes::Bool
    # Whether a function in one of its dot expressions may use mutable state.
    has_state::Bool
end

"""
    Graph
    Graph(graphs...)

A computation whose inputs are named. Any operator or array function that is given a graph returns
one, and [`Variable`](@ref) is the smallest. `Graph(a, b)` has the outputs of both.

- `g(params; data = x)` runs it, with each variable's value from the keywords or else from `params`.
  Several outputs come as a tuple. `g(params, (; data = x))` is the same, and so is `g(params, x)` if
  `params` lacks just one variable.
- `g[:fc1_output]` is the graph up to an inner output, and `g[2]` is its second output alone.

```julia
net = relu.(operator("FullyConnected"; num_hidden = 2)(Variable(:data); name = :fc))
params = init_params(net; data = (3, 1))
Array(net(params; data = ones(Float32, 3, 5)))
```
"""
mutable struct Graph <: Symbolic
    const handle::Handle
    @atomic outline::Union{Nothing, Outline}

    Graph(handle::Handle) = new(handle, nothing)
end

Graph(first::Graph, rest::Graph...) = Graph([first, rest...])

function Graph(graphs::AbstractVector{Graph})
    isempty(graphs) && throw(ArgumentError("a Graph needs at least one output"))
    return Graph(@native graph_group([g.handle for g in graphs])::Handle)
end

"""
    Variable(name; shape = nothing, type = nothing)

The [`Graph`](@ref) of one named input. Variables of the same name are the same variable. `shape` and
`type` are what [`infer_shape`](@ref) and [`init_params`](@ref) assume when they are not told.

```julia
scores = Variable(:weight; shape = (10, 784)) * Variable(:data)
list_arguments(scores)    # [:data, :weight]
```
"""
function Variable(
    name::Union{Symbol, AbstractString};
    shape::Union{Nothing, Tuple{Vararg{Integer}}} = nothing,
    type::Union{Nothing, Type} = nothing,
)
    annotations = Pair{String, String}[]
    if shape !== nothing
        # In a file, both an empty shape and a length of zero mean "unknown".
        !isempty(shape) && all(>(0), shape) ||
            throw(ArgumentError(
                "variable $name cannot declare the size $shape; leave it out",
            ))
        push!(annotations, "__shape__" => spell(reverse(shape)))
    end
    type === nothing || push!(annotations, "__dtype__" => string(type_code(type)))
    return Graph(@native graph_variable(String(name), annotations)::Handle)
end

function add_node(
    @nospecialize(op),
    handle::Handle,
    saved::Tuple{String, Vector{Pair{String, String}}},
    @nospecialize(inputs::Tuple),
    @nospecialize(name),
)
    handles = Union{Nothing, Handle}[]
    for input in inputs
        input isa AbstractArray && throw(mixed_inputs(opname(op)))
        input isa Union{Nothing, Graph} ||
            throw(ArgumentError(
                "$(opname(op)): an input is a $(typeof(input)); pass a Graph or nothing",
            ))
        push!(handles, input === nothing ? nothing : input.handle)
    end
    name isa Union{Nothing, Symbol, AbstractString} ||
        throw(ArgumentError("$(opname(op)): name must be a Symbol, not $(repr(name))"))
    label = name === nothing ? nothing : String(name)
    return Graph(@native graph_apply(handle, saved, label, handles)::Handle)
end

function compose(op::Operator, @nospecialize(inputs::Tuple), name)
    return add_node(op, operator_handle(op), (op.name, op.attributes), inputs, name)
end

function compose(@nospecialize(op::NativeOp), @nospecialize(inputs::Tuple), name)
    handle = deferred(op, name_lists(op, max(length(inputs), 1)))
    return add_node(op, handle, ("Custom", Pair{String, String}[]), inputs, name)
end

# The names of the arguments, states and outputs of `op` in a call with `count` inputs.
function name_lists(@nospecialize(op::NativeOp), count::Int)
    function names(list::Function, result)
        name_count(op, list, result)
        return String[String(item) for item in result]
    end
    return (
        names(list_arguments, argument_names(op, count)),
        names(list_auxiliary_states, list_auxiliary_states(op)),
        names(list_outputs, list_outputs(op)),
    )
end

# The Rust operator that stands for `object` until `answer_for` binds it to a set of inputs.
function deferred(@nospecialize(object), lists::NTuple{3, Vector{String}})
    name, volatile = String(opname(object)), !is_frozen(object)
    return @native graph_deferred(root(object), name, lists, volatile)::Handle
end

# Whether nothing that `x` holds can change, so that one binding of it serves every run.
function is_frozen(@nospecialize(x))
    (isbits(x) || x isa Union{String, Symbol, Type, Graph}) && return true
    return !ismutable(x) &&
        all(i -> isdefined(x, i) && is_frozen(getfield(x, i)), 1:nfields(x))
end

# A node of the built-in operator `name`.
function builtin_node(name::String, @nospecialize(inputs...); @nospecialize(attributes...))
    op = Operator(name, spell_attributes(attributes), Ref(Handle(C_NULL)))
    return compose(op, inputs, nothing)
end

struct GraphNode
    # Counted from 0, like `inputs`.
    position::Int
    name::String
    # `nothing` for a variable.
    op::Union{Nothing, String}
    attrs::Dict{String, String}
    inputs::Vector{Int}
    input_names::Vector{String}
    # The Julia operator, or `nothing`.
    object::Any
end

# The nodes, each after its inputs.
function graph_nodes(g::Graph; only_julia::Bool = false)
    nodes = GraphNode[]
    GC.@preserve g for (position, row) in @native graph_nodes(g.handle, only_julia)::Vector{
            Any,
        }
        name, op, attrs, inputs, id = row::Vector{Any}
        object = id === nothing ? nothing : rooted(id)
        sources, names = Int[input[1] for input in inputs],
            String[input[2] for input in inputs]
        push!(
            nodes,
            GraphNode(position, name, op, attribute_table(attrs), sources, names, object),
        )
    end
    return nodes
end

attribute_table(pairs::Vector{Any}) = Dict{String, String}(
    pair[1] => pair[2]
    for pair in pairs
)

function outline(g::Graph)
    known = @atomic g.outline
    known === nothing || return known
    variables = @native graph_variables(g.handle)::Vector{Any}
    names, flags = Symbol[Symbol(v[1]) for v in variables], Bool[v[2] for v in variables]
    nodes = graph_nodes(g; only_julia = true)
    is_stateful(node) = node.object isa Elementwise && has_state(node.object)
    return @atomic g.outline = Outline(
        names,
        flags,
        !isempty(nodes),
        any(is_stateful, nodes),
    )
end

list_arguments(g::Graph) = outline(g).variables[map(!, outline(g).is_auxiliary)]
list_auxiliary_states(g::Graph) = outline(g).variables[outline(g).is_auxiliary]
list_outputs(g::Graph) = Symbol[
    Symbol(name)
    for name in @native graph_outputs(g.handle)::Vector{Any}
]

function Base.getindex(g::Graph, name::Union{Symbol, AbstractString})
    return Graph(@native graph_find(g.handle, String(name))::Handle)
end

function Base.getindex(g::Graph, i::Integer)
    handle = i < 1 ? nothing : @native graph_output(g.handle, i - 1)::Union{Nothing, Handle}
    return handle === nothing ? throw(BoundsError(list_outputs(g), i)) : Graph(handle)
end

# `a, b = g` takes the outputs apart. A graph has no `iterate` or `length`, with which code written
# for arrays would take its outputs for elements.
indexed_iterate(g::Graph, i::Int, _ = 1) = (g[i], i + 1)

function Base.size(::Graph, dims...)
    throw(ArgumentError(
        "a Graph has no size until it runs; infer_shape gives it for given inputs",
    ))
end
