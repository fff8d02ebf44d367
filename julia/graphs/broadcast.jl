# Broadcasting over graphs. Each function of a dot expression becomes one node.

struct GraphStyle <: Broadcast.BroadcastStyle end

Broadcast.broadcastable(g::Graph) = g
Broadcast.BroadcastStyle(::Type{Graph}) = GraphStyle()
function Broadcast.BroadcastStyle(::GraphStyle, ::Union{NDStyle, HostStyle})
    return GraphStyle()
end

# MXNet's operator for each function of one argument.
const UNARY_NODES = IdDict{Any, String}(
    (
        f => string(f)
        for f in (abs, sign, ceil, floor, trunc, sqrt, cbrt, exp, expm1, relu)
    )...,
    (f => string(f) for f in (log, log2, log10, log1p, sin, cos, tan, sinh, cosh, tanh))...,
    (f => "arc" * string(f)[2:end] for f in (asin, acos, atan, asinh, acosh, atanh))...,
    (f => "_nativeops_$(nameof(f))" for f in (gelu, swish, softplus))...,
    sigmoid => "sigmoid",
    abs2 => "square",
    inv => "reciprocal",
    rad2deg => "degrees",
    deg2rad => "radians",
    (-) => "negative",
    (!) => "logical_not",
)

# MXNet's operators for two graphs, for a number on the right, and for a number on the left.
const BINARY_NODES = IdDict{Any, NTuple{3, String}}(
    (+) => ("broadcast_add", "_plus_scalar", "_plus_scalar"),
    (-) => ("broadcast_sub", "_minus_scalar", "_rminus_scalar"),
    (*) => ("broadcast_mul", "_mul_scalar", "_mul_scalar"),
    (/) => ("broadcast_div", "_div_scalar", "_rdiv_scalar"),
    (^) => ("broadcast_power", "_power_scalar", "_rpower_scalar"),
    mod => ("broadcast_mod", "_mod_scalar", "_rmod_scalar"),
    max => ("broadcast_maximum", "_maximum_scalar", "_maximum_scalar"),
    min => ("broadcast_minimum", "_minimum_scalar", "_minimum_scalar"),
    hypot => ("broadcast_hypot", "_hypot_scalar", "_hypot_scalar"),
    (==) => ("broadcast_equal", "_equal_scalar", "_equal_scalar"),
    (!=) => ("broadcast_not_equal", "_not_equal_scalar", "_not_equal_scalar"),
    (>) => ("broadcast_greater", "_greater_scalar", "_lesser_scalar"),
    (<) => ("broadcast_lesser", "_lesser_scalar", "_greater_scalar"),
    (>=) => ("broadcast_greater_equal", "_greater_equal_scalar", "_lesser_equal_scalar"),
    (<=) => ("broadcast_lesser_equal", "_lesser_equal_scalar", "_greater_equal_scalar"),
)

Broadcast.broadcasted(::GraphStyle, f, args...) = broadcast_node(
    f,
    Any[node_operand.(args)...],
)

# A graph as it is, and any other argument as the one value that it must be.
node_operand(g::Graph) = g
function node_operand(@nospecialize(x))
    x = Broadcast.materialize(x)
    x isa Ref && return x[]
    x isa Union{AbstractArray, Tuple} && throw(mixed_inputs("broadcasting"))
    return x
end

function broadcast_node(@nospecialize(f), args::Vector{Any})
    x = args[1]
    if f === Base.literal_pow
        return broadcast_node(^, Any[args[2], only(type_parameters(typeof(args[3])))])
    elseif f === leakyrelu && x isa Graph && length(args) <= 2
        a = get(args, 2, 0.01)
        a isa Graph && return x .* ((x .> 0) .+ a .* (x .<= 0))
        return builtin_node("LeakyReLU", x; slope = Float64(a))
    elseif length(args) == 1
        f in (identity, +) && return x
        f isa Type &&
            f <: Element &&
            return builtin_node("Cast", x; dtype = lowercase(string(f)))
        haskey(UNARY_NODES, f) && return builtin_node(UNARY_NODES[f], x)
    elseif f in (+, *, max, min) && length(args) > 2
        return foldl((a, b) -> Broadcast.broadcast(f, a, b), args)
    elseif length(args) == 2 && haskey(BINARY_NODES, f)
        both, right, left = BINARY_NODES[f]
        y = args[2]
        x isa Graph && y isa Graph && return builtin_node(both, x, y)
        y isa Real && return scalar_node(right, f, x, y)
        x isa Real && return scalar_node(left, f, y, x)
    elseif f === clamp && length(args) == 3 && args[2] isa Real && args[3] isa Real
        # `clip` would cut its bounds to suit integers. A product with 1.0 makes floats of those.
        x = args[2] isa Integer && args[3] isa Integer ? x : x * 1.0
        return builtin_node(
            "clip",
            x;
            a_min = attribute_number(args[2]),
            a_max = attribute_number(args[3]),
        )
    end
    graphs = filter(arg -> arg isa Graph, args)
    return Elementwise(f, Tuple(arg isa Graph ? Hole() : arg for arg in args))(graphs...)
end

# A `Float64` would round the larger values of an `Int64`.
attribute_number(number::Real) = number isa Int64 ? number : Float64(number)

function scalar_node(name::String, @nospecialize(f), x::Graph, number::Real)
    # Unless told otherwise, MXNet gives integer arrays an integer result.
    return builtin_node(
        name,
        x;
        scalar = attribute_number(number),
        is_int = number isa Integer && f !== /,
    )
end

# Where an input goes among the arguments of an `Elementwise`.
struct Hole end

# Broadcasts a function that MXNet has no operator for, as it would over `NDArray`s.
struct Elementwise{F, A <: Tuple} <: NativeOp
    f::F
    arguments::A
end

# The arguments of `op`, with `inputs` in its holes and `wrap` applied to the others.
function fill_holes(wrap, op::Elementwise, inputs)
    rest = Iterators.Stateful(inputs)
    return map(
        argument -> argument isa Hole ? popfirst!(rest) : wrap(argument),
        op.arguments,
    )
end

function apply_elementwise(op::Elementwise, xs...)
    return broadcast(op.f, fill_holes(x -> x isa Number ? x : Ref(x), op, xs)...)
end

list_arguments(op::Elementwise) = ["data$i" for i in 1:count(x -> x isa Hole, op.arguments)]
uses_ndarrays(::Elementwise) = true

function infer_shape(::Elementwise, shapes)
    known = map(shape -> something(shape, shapes[1]), shapes)
    return known, [map(length, broadcast_shape((Base.OneTo.(s) for s in known)...))]
end

function infer_type(op::Elementwise, types)
    known = map(T -> something(T, types[1]), types)
    return known, [promote_op(op.f, fill_holes(typeof, op, known)...)]
end

# The element types are not known until the graph runs, so this asks about both usual ones.
function has_state(op::Elementwise)
    return any((Float32, Float64)) do T
        types = fill_holes(Typeof, op, Iterators.repeated(T))
        inferred_state_use(op.f, Tuple{types...}) != STATELESS
    end
end

function forward(op::Elementwise, ctx, xs, (y,))
    ctx.saved = any(ctx.needs_grad) && has_state(op) ? copy_state(op) : nothing
    return copyto!(y, apply_elementwise(op, xs...))
end

function backward(op::Elementwise, ctx, (dy,), xs, (y,), dxs)
    earlier = ctx.saved === nothing ? op : copy_state(ctx.saved)
    again, back = pullback((xs...) -> apply_elementwise(earlier, xs...), xs...)
    if ctx.saved !== nothing && !isequal(Array(convert.(eltype(y), again)), Array(y))
        no_slope(op.f, "it gives other values when it is run again")
    end
    foreach((dx, grad) -> grad === nothing || copyto!(dx, grad), dxs, back(dy))
end

function unregistered(op::Elementwise)
    return "MXNet has no operator for $(op.f); write it as a NativeOp, and call register_op"
end

Base.:+(a::Graph, b::Graph) = builtin_node("elemwise_add", a, b)
Base.:-(a::Graph, b::Graph) = builtin_node("elemwise_sub", a, b)
Base.:-(a::Graph) = builtin_node("negative", a)
# A reduction to one element stands for a number.
Base.:/(a::Graph, b::Graph) = a ./ b
for f in (:+, :-, :*, :/)
    @eval Base.$f(a::Graph, b::Real) = broadcast($f, a, b)
    @eval Base.$f(a::Real, b::Graph) = broadcast($f, a, b)
end
for f in (:+, :-, :*)
    @eval Base.$f(::Graph, ::AbstractArray) = throw(mixed_inputs($(string(f))))
    @eval Base.$f(::AbstractArray, ::Graph) = throw(mixed_inputs($(string(f))))
end
