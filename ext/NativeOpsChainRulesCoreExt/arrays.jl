# The rules for moving values into and out of the engine, and for the functions of arrays that the rules
# for any `AbstractArray` cannot serve.

function ChainRulesCore.rrule(
    ::Type{A},
    x::Union{Number, AbstractArray{<:Number}};
    options...,
) where {A <: NDArray}
    y = A(x; options...)
    return y, dy -> (NoTangent(), eltype(y) <: Integer ? NoTangent() : projected(x, dy))
end

copied_out(y, x) = y, dy -> (NoTangent(), projected(x, dy))

# ChainRules has the rule for an array of `Bool`.
const Numeric = NDArray{<:Union{AbstractFloat, Signed, Unsigned}}

ChainRulesCore.rrule(::Type{A}, x::Numeric) where {A <: Array} = copied_out(A(x), x)
ChainRulesCore.rrule(::typeof(collect), x::NDArray) = copied_out(collect(x), x)
ChainRulesCore.rrule(::typeof(getindex), x::NDArray{<:Any, 0}) = copied_out(x[], x)

# The general rules add up through a view, where the last of equal indices wins on an `NDArray`.
function part_rule(f, @nospecialize(x), @nospecialize(indices::Tuple))
    function part_pullback(@nospecialize(dy))
        whole = unwrapped(x) isa NDArray ? unwrapped(x) : NDArray(x)
        _, pull = recorded(arrays -> only(arrays)[indices...], Any[whole])
        dx = input_tangent(x, whole, only(pull(dy)), f)
        return (NoTangent(), dx, map(Returns(NoTangent()), indices)...)
    end
    return f(x, indices...), part_pullback
end

# The arrays of floats for which `similar` is an `NDArray`.
const Indexed = let Inner = NativeOps.Writable
    Union{
        NDArray{<:AbstractFloat},
        NativeOps.Row{<:AbstractFloat},
        SubArray{<:AbstractFloat, <:Any, <:NDArray},
        Base.ReshapedArray{<:AbstractFloat, <:Any, <:Inner},
        PermutedDimsArray{<:AbstractFloat, <:Any, <:Any, <:Any, <:Inner},
        Any[W{<:AbstractFloat, <:Inner} for W in NativeOps.MATRICES]...
    }
end

# ChainRules has a method for a `view` by integers alone, with which the others would be ambiguous.
for (f, Index) in ((getindex, Any), (view, Any), (view, Integer))
    @eval function ChainRulesCore.rrule(
        f::typeof($f),
        x::Indexed,
        i::$Index,
        more::$Index...,
    )
        return part_rule(f, x, (i, more...))
    end
end

# The general rules take the result of `sum` or `dot` for a number.
(project::ProjectTo{<:Number})(dx::NDArray{<:Any, 0}) = project(dx[])

# The rule of `f(args...)` by the engine's gradient, which follows the arguments that are `is_followed`.
function engine_rule(@nospecialize(f), @nospecialize(args::Tuple), is_followed; options...)
    if any(
            path -> part_at(values(options), path) isa AbstractArray,
            leaf_paths(values(options)),
        )
        throw(ArgumentError(
            "$f: a rule has no gradient for the arrays among its keywords; call it in the `forward` " *
                "of an operator with `uses_ndarrays`",
        ))
    end
    given, first_array = collect(Any, args), findfirst(x -> x isa NDArray, args)
    target = first_array === nothing ? cpu() : device(args[first_array])
    moves(x) = is_leaf(x) && is_followed(x) && !(x isa NativeOps.AnyNDArray)
    arrays = Any[moves(x) ? NativeOps.copy_in(x, target) : x for x in given]
    y, pull = recorded(arrays -> f(arrays...; options...), arrays)
    return y, dy -> (NoTangent(), input_tangent.(given, arrays, pull(dy), Ref(f))...)
end

is_array(x) = x isa AbstractArray

for f in (
        (
            softmax,
            logsoftmax,
            NativeOps.logsumexp,
            logitcrossentropy,
            gather,
            NativeOps.scatter,
            topk,
        )...,
        (
            conv,
            conv_transpose,
            maxpool,
            meanpool,
            batchnorm,
            layernorm,
            groupnorm,
            dropout,
        )...,
        (
            upsample,
            upsample_nearest,
            upsample_linear,
            upsample_bilinear,
            upsample_trilinear,
        )...,
        (batched_mul, dot_product_attention, lstm, gru)...,
    )
    @eval function ChainRulesCore.rrule(f::typeof($f), args...; options...)
        return has_tracked(args) ? nothing : engine_rule(f, args, is_array; options...)
    end
end

# Without `dims` these give an array with no dimensions, where the general rules expect a number.
for f in (sum, prod, maximum, minimum, NativeOps.Statistics.mean, LinearAlgebra.norm)
    @eval function ChainRulesCore.rrule(
        f::typeof($f),
        x::NDArray{<:AbstractFloat};
        options...,
    )
        return engine_rule(f, (x,), is_array; options...)
    end
end

# A function that gives the tangent of the function of a dot expression, or of an operand such as a `Ref`.
function captured(config::RuleConfig, @nospecialize(x))
    paths = leaf_paths(x)
    assemble = assembler(config, x, paths)
    what = "a value inside a $(nameof(typeof(x))) in a dot expression of NDArrays"
    tangent = unfollowed(what, "make it an operand of the expression")
    return _ -> assemble(Dict{Tuple, Any}(path => tangent for path in paths))
end

# The general rule would store a pullback in each element of an `NDArray`.
function ChainRulesCore.rrule(
    config::RuleConfig{>:HasReverseMode},
    ::typeof(Broadcast.broadcasted),
    ::NativeOps.NDStyle,
    f,
    args...,
)
    operands = map(Broadcast.materialize, args)
    y, pull = engine_rule(broadcast, (f, operands...), Returns(true))
    finishers = map(x -> is_leaf(x) ? identity : captured(config, x), (f, operands...))
    function broadcast_pullback(dy)
        tangents = map(|>, Base.tail(pull(dy)), finishers)
        return (NoTangent(), NoTangent(), tangents...)
    end
    return y, broadcast_pullback
end

@non_differentiable stop_gradient(::Any)
@non_differentiable onecold(::Any)
@non_differentiable device(::Any)
@non_differentiable cpu()
@non_differentiable gpu(::Any...)
