# The operator that runs a function which the engine lacks, and its gradient by dual numbers.

# A dot expression as an operator, with a result of type `T` and size `dims`.
abstract type DotOp{T} <: NativeOp end

opname(::DotOp) = :broadcast
argument_names(::DotOp, count::Int) = ["data$index" for index in 1:count]
infer_shape(op::DotOp, in_shapes) = in_shapes, (op.dims,)
infer_type(::DotOp{T}, in_types) where {T} = in_types, (T,)
follows_backward(::DotOp) = false

function backward(op::DotOp, ctx, (dy,), in_data, (y,), in_grad)
    for index in findall(ctx.needs_grad)
        invokelatest(add_slopes!, in_grad[index], slopes_by(op, index, in_data, y), dy)
    end
    return nothing
end

function add_slopes!(dx::AbstractArray, slopes::AbstractArray, dy::AbstractArray)
    size(dx) == size(dy) && return dx .= annul.(dy .* slopes, dy)
    dims = filter(dim -> size(dx, dim) == 1, 1:ndims(dy))
    return copyto!(dx, sum(annul.(Float64.(dy) .* slopes, dy); dims))
end

# An expression without mutable state, which may therefore run later. `world` has its methods.
struct Mapped{T, N} <: DotOp{T}
    tree::Broadcasted
    dims::Dims{N}
    world::UInt
end

function forward(op::Mapped, in_data, (y,))
    invoke_in_world(op.world, copyto!, y, fill_placeholders(op.tree, in_data, op.dims))
    return nothing
end

function slopes_by(op::Mapped, index::Int, inputs, y::AbstractArray)
    return dual_slopes(op.tree, index, inputs, y, op.world)
end

# Counts the elements that have been given a slope, so that each has an origin of its own.
const ORIGINS = Threads.Atomic{Int}(0)

# The slope of each element of `y`, the result of `tree`, by the input with this index.
Base.@nospecializeinfer function dual_slopes(
    @nospecialize(tree),
    index::Int,
    @nospecialize(inputs),
    @nospecialize(y),
    world::UInt,
)
    first_origin = Threads.atomic_add!(ORIGINS, length(y))
    origins = invokelatest(reshape, first_origin:(first_origin + length(y) - 1), size(y))
    inputs = collect(Any, inputs)
    inputs[index] = dot_call(unit_slope, Any[inputs[index], origins], nothing)
    try
        duals = fill_placeholders(tree, inputs, size(y))
        return invoke_in_world(world, checked_slopes, duals, y, first_origin)
    catch e
        e isa Union{MethodError, TypeError} || rethrow()
        no_slope(tree.f, first(split(sprint(showerror, e), '\n')))
    end
end

function checked_slopes(
    duals::Broadcasted,
    y::AbstractArray{T},
    first_origin::Int,
) where {T}
    slopes, tolerance = Array{promote_type(T, Float32)}(undef, size(y)), sqrt(eps(T))
    for (position, index) in enumerate(CartesianIndices(y))
        dual = duals[index]
        # A function may treat the dual number differently, as a method for `Float32` alone does.
        if !isapprox(
                T(primal(dual)),
                y[index];
                rtol = tolerance,
                atol = tolerance,
                nans = true,
            )
            no_slope(
                duals.f,
                "its result depends on the type of its argument, or on a global that it changes",
            )
        elseif origin(dual) < first_origin + position - 1
            no_slope(duals.f, "its result depends on an element that it was given before")
        end
        slopes[position] = slope(dual)
    end
    return slopes
end

@noinline function no_slope(@nospecialize(f), reason::AbstractString)
    advice = "write it for any Real, make it a NativeOp with a backward, or use stop_gradient"
    throw(ArgumentError("cannot differentiate the broadcast of $f ($reason); $advice"))
end
