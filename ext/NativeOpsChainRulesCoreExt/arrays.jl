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

ChainRulesCore.rrule(::Type{A}, x::NDArray) where {A <: Array} = copied_out(A(x), x)
ChainRulesCore.rrule(::typeof(collect), x::NDArray) = copied_out(collect(x), x)
ChainRulesCore.rrule(::typeof(getindex), x::NDArray{<:Any, 0}) = copied_out(x[], x)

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
for f in (sum, prod, maximum, minimum, NativeOps.Statistics.mean)
    @eval function ChainRulesCore.rrule(
        f::typeof($f),
        x::NDArray{<:AbstractFloat};
        options...,
    )
        return engine_rule(f, (x,), is_array; options...)
    end
end

# The general rule would store a pullback in each element of an `NDArray`.
function ChainRulesCore.rrule(
    ::RuleConfig{>:HasReverseMode},
    ::typeof(Broadcast.broadcasted),
    ::NativeOps.NDStyle,
    f,
    args...,
)
    operands = map(Broadcast.materialize, args)
    y, pull = engine_rule(broadcast, (f, operands...), Returns(true))
    function captured(x, dx)
        is_leaf(x) && return dx
        what = "a value inside a $(nameof(typeof(x))) in a dot expression of NDArrays"
        tangent = unfollowed(what, "make it an operand of the expression")
        return structural(x, Dict{Tuple, Any}(path => tangent for path in leaf_paths(x)))
    end
    function broadcast_pullback(dy)
        tangents = map(captured, (f, operands...), Base.tail(pull(dy)))
        return (NoTangent(), NoTangent(), tangents...)
    end
    return y, broadcast_pullback
end

@non_differentiable stop_gradient(::Any)
@non_differentiable onecold(::Any)
@non_differentiable device(::Any)
@non_differentiable cpu()
@non_differentiable gpu(::Any...)
