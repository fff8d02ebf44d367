# The tangent of an operator: the gradients of the floats in its fields.
#
# Most operators are constants of the program that is differentiated, and their fields need not be
# ones that can be followed. So these tangents are thunks, and a second recording computes them.

# `op` with the leaves at `paths` as the `NDArray`s `weights`, whose gradients the engine derives.
struct Weighted{O <: NativeOp} <: NativeOp
    op::O
    paths::Vector{Tuple}
    weights::Vector{Any}
end

for f in (:list_arguments, :list_outputs, :uses_ndarrays, :threadsafe, :opname, :owner_id)
    @eval NativeOps.$f(weighted::Weighted) = NativeOps.$f(weighted.op)
end

for f in (:infer_shape, :infer_type, :infer_storage)
    @eval NativeOps.$f(weighted::Weighted, given) = NativeOps.$f(weighted.op, given)
end

NativeOps.argument_names(weighted::Weighted, count::Int) = NativeOps.argument_names(
    weighted.op,
    count,
)

function NativeOps.derivation_advice(::Weighted)
    return "make that code work for any AbstractFloat in the operator's fields, or read a field " *
        "that is meant to be constant as stop_gradient(op.field)"
end

function NativeOps.forward(weighted::Weighted, ctx, in_data, out_data)
    (; op, paths, weights) = weighted
    is_followed(w) = w isa NDArray ? NativeOps.is_tracked(w) : eltype(w) <: Tracked
    any(is_followed, weights) && (op = with_leaves(op, paths, weights))
    takes_context = applicable(NativeOps.forward, op, ctx, in_data, out_data)
    NativeOps.forward(op, (takes_context ? (ctx,) : ())..., in_data, out_data)
    return nothing
end

has_backward(op::NativeOp) = NativeOps.attempts_backward(op)
has_backward(op::FunctionOp) = op.backward !== nothing

is_derived(op::NativeOp) = !ismutable(op) &&
    isempty(list_auxiliary_states(op)) &&
    !has_backward(op)

field_tangents(::Operator, arrays::Vector{Any}, mode, y, dy) = NoTangent()

# `y` came from `op(arrays...)` in this `mode`, and has the tangent `dy`.
function field_tangents(op::NativeOp, arrays::Vector{Any}, mode, y, dy)
    NativeOps.differentiable(op) || return NoTangent()
    paths = leaf_paths(op)
    isempty(paths) && return NoTangent()
    tangent_at(dy, ()) isa AbstractZero && return ZeroTangent()
    found = Ref{Union{Nothing, Dict{Tuple, Any}}}(nothing)
    function tangent(path::Tuple)
        found[] === nothing && (found[] = field_gradients(op, paths, arrays, mode, y, dy))
        return get(() -> unthunk(unfollowed_field(op, path)), found[], path)
    end
    return structural(op, Dict{Tuple, Any}(path => @thunk(tangent(path)) for path in paths))
end

function field_gradients(
    op::NativeOp,
    paths::Vector{Tuple},
    arrays::Vector{Any},
    mode,
    y,
    dy,
)
    paths = is_derived(op) ? followable(op, paths) : Tuple[]
    isempty(paths) && return Dict{Tuple, Any}()
    leaves = Any[part_at(op, path) for path in paths]
    weights = Any[NativeOps.as_ndarrays(op, (arrays..., map(unwrapped, leaves)...))...]
    again, pull = recorded(weights[(length(arrays) + 1):end], mode.is_train) do weights
        # The first call's random numbers, from a stream that leaves the program's as it is.
        return NativeOps.with_context(mode.is_train, 0) do
            NativeOps.seed!(mode.random)
            return Weighted(op, paths, weights)(arrays...)
        end
    end
    results(y) = Any[NativeOps.array_leaves(y)...]
    check_reproduced(Returns(false), results(again), results(y), Any[])
    return Dict{Tuple, Any}(zip(paths, map(projected, leaves, pull(dy))))
end

function unfollowed_field(op::NativeOp, path::Tuple)
    advice = is_derived(op) ?
        "give it a type parameter and a dense, real value, or make it an input" :
        "an operator that has a `backward`, is mutable or has states must take it as an input"
    # Without the positions, a long list gives one warning.
    name = join(filter(key -> !(key isa Int), path), '.')
    return unfollowed("the field $name of $(opname(op))", advice)
end
