# Running an operator's `forward` or `backward` a second time, on arrays that a gradient follows.

# What a second run needs to know of the first.
struct FirstRun
    op::NativeOp
    signature::Signature
    head::RequestHead
    needs_grad::Tuple
    saved::Any
    # The `NDArray`s in the operator's fields, and which of them follow the arguments as inputs.
    held::Vector{Any}
    weights::Vector{Int}
end

# A way to follow a second run: with the engine's tape, or on tracked numbers. With those, the inputs
# that need no gradient may be tracked too, and the constant `NDArray`s in fields may become `Array`s.
struct Route
    in_engine::Bool
    tracks_all::Bool
    copies_fields::Bool
end

# The ways to try, of which the first is nearest to how the callback ran before.
function routes(run::FirstRun)
    engine, numbers = Route(true, false, false), Route(false, true, true)
    uses_ndarrays(run.op) && return [engine, numbers]
    found = [numbers]
    all(run.needs_grad) || push!(found, Route(false, false, true))
    isempty(run.held) || push!(found, Route(false, true, false), engine)
    return found
end

host_copy(x::NDArray) = on_host(x)
host_copy(x::SparseNDArray) = host_type(typeof(x))(Entries(x), size(x))

# The operator with `weights` in the place of its own.
function with_weights(run::FirstRun, route::Route, weights::Vector{Any})
    table = IdDict{Any, Any}(zip(run.held[run.weights], weights))
    isempty(table) && (isempty(run.held) || !route.copies_fields) && return run.op
    missed = Base.IdSet{Any}(keys(table))
    op = map_leaves(run.op) do leaf
        @nospecialize
        array = unwrapped(leaf)
        delete!(missed, array)
        is_copied = route.copies_fields && any(x -> x === array, run.held)
        new = get(() -> is_copied ? host_copy(array) : array, table, array)
        return new === array ? leaf : leaf === array ? new : new'
    end
    isempty(missed) ||
        error("an array that needs a gradient is kept where it cannot be replaced")
    return op
end

# Zeros of the size of `x`, tracked `depth` deep if they are floats.
function zeros_like(route::Route, @nospecialize(x), depth::Int)
    route.in_engine && return zeros(eltype(x), size(x); device = device(x))
    return Base.zeros(tracked_type(plain_type(eltype(x)), depth), size(x))
end

# What a callback gets for `x`. Emptying `open` ends its right to write.
as_operand(@nospecialize(x), ::Val, ::Vector{UInt64}) = x

function as_operand(x::Array{T, N}, ::Val{W}, open::Vector{UInt64}) where {T, N, W}
    return View{T, N, W}(pointer(x), size(x), open, x)
end

# Calls `f` of `op` as the first run did, and gives what it saves. It writes the last of `groups`.
function call_again(
    @nospecialize(f),
    run::FirstRun,
    @nospecialize(op),
    @nospecialize(needs_grad::Tuple),
    @nospecialize(saved),
    groups::Vector{Any},
    open::Vector{UInt64},
)
    (; is_train, device, seed) = run.head
    ctx = CallContext(is_train != 0, Device(device), needs_grad, (), saved, seed, nothing)
    data = Any[
        Tuple(Any[as_operand(x, Val(index == length(groups)), open) for x in group])
        for (index, group) in enumerate(groups)
    ]
    try
        with_context(is_train != 0, seed % Int) do
            applicable(f, op, ctx, data...) ? f(op, ctx, data...) : f(op, data...)
        end
    finally
        empty!(open)
    end
    return ctx.saved
end

# Gives new outputs like `outputs`, and what `forward` saves. `inputs` end with the weights.
function forward_again(
    run::FirstRun,
    route::Route,
    inputs::Vector{Any},
    outputs::Vector{Any},
    depth::Int,
)
    count, open = length(run.needs_grad), UInt64[0]
    op = with_weights(run, route, inputs[(count + 1):end])
    results = Any[zeros_like(route, y, depth) for y in outputs]
    targets = copy(results)
    for (index, Y) in enumerate(output_types(run.signature))
        Y <: Unsized || continue
        y = as_operand(results[index], Val(true), open)
        results[index] = nothing
        targets[index] = Unsized(typeof(y), ntuple(Returns(-1), ndims(y))) do dims
            dims == size(y) || throw(Differs("has size $dims, and had $(size(y))"))
            results[index] = y isa View ? y.owner : y
            return y
        end
    end
    groups = Any[inputs[1:count], targets]
    saved = call_again(forward, run, op, run.needs_grad, nothing, groups, open)
    any(isnothing, results) && throw(Differs("is not resized"))
    return results, saved
end

output_types(::Signature{I, A, O}) where {I, A, O} = fieldtypes(O)

# Whether a value that `forward` saved stays the same when the inputs move a little.
function is_discrete(@nospecialize(x))
    x isa Union{Tuple, NamedTuple} && return all(is_discrete, x)
    Index = Union{Integer, CartesianIndex}
    return x isa Union{Nothing, Symbol, Index, AbstractArray{<:Index}}
end

# Gives the gradient of each floating-point input. `seeds` are those of the floating-point outputs.
function backward_again(
    run::FirstRun,
    route::Route,
    wanted::Vector{Bool},
    seeds::Vector{Any},
    inputs::Vector{Any},
    outputs::Vector{Any},
    depth::Int,
)
    # What forward leaves in `ctx.saved`, or in a buffer of the operator, depends on the inputs too.
    is_alone = is_discrete(run.saved) && isbits(run.op)
    saved = is_alone ? run.saved : forward_again(run, route, inputs, outputs, depth)[2]
    floats = has_floats(inputs)
    in_grads = placed(Any[zeros_like(route, x, depth) for x in inputs[floats]], floats)
    groups = Any[placed(seeds, has_floats(outputs)), inputs, outputs, in_grads]
    op = with_weights(run, route, Any[])
    call_again(backward, run, op, Tuple(wanted), saved, groups, UInt64[0])
    return in_grads
end
