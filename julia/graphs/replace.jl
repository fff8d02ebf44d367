# Putting other operators in place of a graph's nodes.

"""
    replace(g::Graph, name::Symbol => op, ...)
    replace(g::Graph, kind::String => op, ...)

A new graph in which `op` takes the inputs of the node with that `name`, or of each node of that `kind`.
`op` is an operator, or any function of graphs. It is an error if no node matches.

```julia
net = relu.(Variable(:x))
Array(replace(net, "relu" => x -> 2x)(; x = [-1.0, 3.0]))    # [-2.0, 6.0]
```
"""
function Base.replace(g::Graph, pairs::Pair{<:Union{Symbol, AbstractString}}...)
    targets = Any[(target isa AbstractString, String(target)) for (target, _) in pairs]
    replacement = @native graph_start_replacement(g.handle, targets)::Handle
    try
        next = @native graph_replace(replacement, nothing)::Union{Handle, Vector{Any}}
        while !(next isa Handle)
            target, op = pairs[next[1] + 1]
            result = op(Graph.(next[2]::Vector{Any})...)
            result isa Union{Graph, Tuple{Graph, Vararg{Graph}}} ||
                throw(ArgumentError(
                    "the replacement for $(repr(target)) gave a $(typeof(result)), but must give a Graph",
                ))
            graph = result isa Graph ? result : Graph(result...)
            next = @native graph_replace(replacement, graph.handle)::Union{
                Handle,
                Vector{Any},
            }
        end
        return Graph(next)
    finally
        release(replacement)
    end
end
