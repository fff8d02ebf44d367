# Array functions on graphs, as MXNet's operators. A graph has no rank until it runs, so Julia's
# dimension `d` is MXNet's axis `-d`, which counts from the fastest.

Base.:*(a::Graph, b::Graph) = builtin_node("dot", b, a)
Base.copy(g::Graph) = builtin_node("_copy", g)
Base.vec(g::Graph) = reshape(g, :)
Base.dropdims(g::Graph; dims) = builtin_node("squeeze", g; axis = axes_of(dims))
Base.reverse(g::Graph; dims) = builtin_node("reverse", g; axis = axes_of(dims))

# What the methods for both arrays and graphs need of a graph. It has no element type to convert.
floating(g::Graph) = g

function is_one_dimension(::Graph, dims)
    dims isa Integer && return true
    throw(ArgumentError("the softmax of a Graph takes one dimension, not $(repr(dims))"))
end

function reduce_dims(name::String, g::Graph, dims)
    return dims !== (:) && isempty(dims) ? copy(g) : reducer(name, dims)(g)
end

# Unlike those of arrays, these take no `init`.
for (f, name) in (:sum => "sum", :prod => "prod", :maximum => "max", :minimum => "min")
    @eval Base.$f(g::Graph; dims = :) = reduce_dims($name, g, dims)
end

Base.reshape(g::Graph, dims::Union{Integer, Colon}...) = reshape(g, dims)

function Base.reshape(g::Graph, dims::Tuple{Vararg{Union{Integer, Colon}}})
    if isempty(dims) ||
            count(n -> n isa Colon, dims) > 1 ||
            any(n -> n isa Integer && n < 1, dims)
        throw(ArgumentError(
            "cannot reshape a Graph to $dims; give positive lengths and at most one `:`",
        ))
    end
    return builtin_node("Reshape", g; shape = reverse(map(n -> n isa Colon ? -1 : n, dims)))
end

function Base.permutedims(g::Graph, perm)
    isperm(perm) || throw(ArgumentError("$perm is no permutation of dimensions"))
    return builtin_node("transpose", g; axes = reverse(length(perm) .- Tuple(perm)))
end

# The reshape makes a column of a vector, and leaves a matrix as it is.
Base.permutedims(g::Graph) = builtin_node(
    "transpose",
    builtin_node("Reshape", g; shape = (-1, 0), reverse = true),
)
Base.transpose(g::Graph) = permutedims(g)
Base.adjoint(g::Graph) = permutedims(g)

function Base.cat(g::Graph, rest::Graph...; dims::Integer)
    return builtin_node(
        "Concat",
        g,
        rest...;
        num_args = 1 + length(rest),
        dim = axis_of(dims),
    )
end

Base.vcat(g::Graph, rest::Graph...) = cat(g, rest...; dims = 1)
Base.hcat(g::Graph, rest::Graph...) = cat(g, rest...; dims = 2)

# `end - offset` in an index.
struct End
    offset::Int
end

struct Span
    start::Union{Int, End}
    step::Int
    stop::Union{Int, End}
end

Base.lastindex(::Graph, ::Integer) = End(0)
Base.firstindex(::Graph, ::Integer) = 1
Base.:-(e::End, n::Integer) = End(e.offset + n)
(::Colon)(start::Union{Int, End}, step::Int, stop::End) = Span(start, step, stop)
(::Colon)(start::End, step::Int, stop::Int) = Span(start, step, stop)
(::Colon)(start::Union{Int, End}, stop::End) = Span(start, 1, stop)

const GraphIndex = Union{Int, End, Span, OrdinalRange{Int, Int}, Colon}

Base.getindex(g::Graph, i::Union{OrdinalRange{Int, Int}, Colon}) = index_node(vec(g), (i,))
Base.getindex(g::Graph, i::GraphIndex, j::GraphIndex, k::GraphIndex...) = index_node(
    g,
    (i, j, k...),
)

function index_node(g::Graph, indices::Tuple)
    for (d, index) in enumerate(indices)
        index isa Colon && continue
        span = index isa Span ?
            index :
            index isa Union{Int, End} ?
                Span(index, 1, index) :
                Span(first(index), step(index), last(index))
        g = span_node(g, span, d, length(indices))
    end
    dropped = findall(index -> index isa Union{Int, End}, indices)
    return isempty(dropped) ? g : dropdims(g; dims = dropped)
end

# The position before `i` as Python counts it, where a negative one is from the end.
function python_index(i::Union{Int, End})
    (i isa End ? i.offset >= 0 : i >= 1) ||
        throw(ArgumentError("an index of a Graph is out of bounds"))
    return i isa End ? -1 - i.offset : i - 1
end

function span_node(g::Graph, (; start, step, stop)::Span, d::Int, rank::Int)
    low, high = python_index.(step > 0 ? (start, stop) : (stop, start))
    # Unlike `slice`, this refuses a range that is out of bounds.
    g = builtin_node(
        "slice_axis",
        g;
        axis = -d,
        var"begin" = low,
        var"end" = high == -1 ? nothing : high + 1,
    )
    step == 1 && return g
    open = ntuple(Returns(nothing), rank)
    return builtin_node(
        "slice",
        g;
        var"begin" = open,
        var"end" = open,
        step = Base.setindex(open, step, rank + 1 - d),
    )
end
