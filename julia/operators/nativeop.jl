# The methods that an operator's author extends.

"""
    NativeOp

The supertype of operators written in Julia. A subtype needs [`forward`](@ref), from which its gradient
is derived unless it has a [`backward`](@ref). Calling it on arrays queues it and returns at once.

```julia
struct Square <: NativeOp end
NativeOps.forward(::Square, (x,), (y,)) = y .= x .^ 2

x = NDArray([1.0, 2.0])
Array(Square()(x))                              # [1.0, 4.0]
Array(gradient(x -> sum(Square()(x)), x)[1])    # [2.0, 4.0]
```
"""
abstract type NativeOp end

"""
    NativeOps.forward(op, [ctx,] in_data, out_data)

Fill the outputs, which start as zeros. Both arguments are tuples of zero-copy arrays, and the inputs
are read-only. `ctx` has `is_train`, `rng`, `device`, `needs_grad`, `saved` and `aux`.

```julia
struct Double <: NativeOp end
NativeOps.forward(::Double, (x,), (y,)) = y .= 2 .* x
Array(Double()([1.0, 2.0]))    # [2.0, 4.0]
```
"""
function forward end

"""
    NativeOps.backward(op, [ctx,] out_grad, in_data, out_data, in_grad)

Fill the gradient of each input, which starts as zeros, given that of each output. The gradient of an
integer array is `nothing`. Without this method the gradient is derived, by running [`forward`](@ref)
again on numbers that note what is done with them.

```julia
struct Double <: NativeOp end
NativeOps.forward(::Double, (x,), (y,)) = y .= 2 .* x
NativeOps.backward(::Double, (dy,), _, _, (dx,)) = dx .= 2 .* dy
check_gradient(Double(), [1.0, 2.0])    # true
```
"""
function backward end

# The default lists. Their lengths are constants, which lets Julia infer the type of a call.
struct Names{S} <: AbstractVector{String} end

Base.size(::Names{S}) where {S} = (length(S),)
Base.getindex(::Names{S}, i::Int) where {S} = String(S[i])

"""
    list_arguments(op)

The names of an operator's or a graph's arguments. For a [`NativeOp`](@ref) the default is `["data"]`.

```julia
struct Add <: NativeOp end
NativeOps.list_arguments(::Add) = ["left", "right"]
```
"""
list_arguments(::NativeOp) = Names{(:data,)}()

"""
    list_outputs(op)

The names of an operator's or a graph's outputs. For a [`NativeOp`](@ref) the default is
`["output"]`; with several, a call returns a tuple.

```julia
struct Extrema <: NativeOp end
NativeOps.list_outputs(::Extrema) = ["low", "high"]
```
"""
list_outputs(::NativeOp) = Names{(:output,)}()

"""
    list_auxiliary_states(op)

The names of an operator's or a graph's states, which have no gradient. A call passes them after the
arguments, and callbacks read and write them as `ctx.aux`. The default is none.

```julia
struct Counted <: NativeOp end
NativeOps.list_auxiliary_states(::Counted) = ["count"]
```
"""
list_auxiliary_states(::NativeOp) = Names{()}()

"""
    infer_shape(op::NativeOp, in_shapes) -> (in, out) or (in, out, aux)

The sizes that the arguments must have, and those of the outputs and states. By default each output
is like the first input. In a graph, an entry of `in_shapes` after the first may be `nothing`, to be
filled in. A length in an output's size may be `nothing` if the data decides it, and `forward` then sets
it with [`resize!`](@ref).

```julia
struct ColumnSums <: NativeOp end
NativeOps.infer_shape(::ColumnSums, (data,)) = ([data], [(data[2],)])
```
"""
@inline function infer_shape(op::NativeOp, in_shapes)
    if isempty(in_shapes)
        throw(ArgumentError(
            "$(opname(op)) has no inputs, so it must define NativeOps.infer_shape",
        ))
    end
    return in_shapes, repeated(first(in_shapes), length(list_outputs(op)))
end

"""
    NativeOps.infer_type(op, in_types) -> (in, out) or (in, out, aux)

Like [`infer_shape`](@ref), for element types. By default each output and state is like the first
input, or `Float32` if there is none.

```julia
struct Positive <: NativeOp end
NativeOps.infer_type(::Positive, in_types) = (in_types, [Bool])
```
"""
@inline function infer_type(op::NativeOp, in_types)
    T = isempty(in_types) ? Float32 : first(in_types)
    outputs, states = length(list_outputs(op)), length(list_auxiliary_states(op))
    return in_types, repeated(T, outputs), repeated(T, states)
end

@inline repeated(x, n::Int) = n == 0 ? () : n == 1 ? (x,) : ntuple(Returns(x), n)

"""
    NativeOps.differentiable(op)

`true` by default. If `false`, the outputs are constants and nothing is kept for backward.

```julia
struct Quantise <: NativeOp end
NativeOps.differentiable(::Quantise) = false
```
"""
differentiable(::NativeOp) = true

"""
    NativeOps.uses_ndarrays(op)

`false` by default. If `true`, callbacks get `NDArray`s on the inputs' device instead of views.

```julia
struct Gram <: NativeOp end
NativeOps.uses_ndarrays(::Gram) = true
```
"""
uses_ndarrays(::NativeOp) = false

"""
    NativeOps.threadsafe(op)

`false` by default, and callbacks run on the main thread. If `true`, they may run in parallel on
Julia's threads.

```julia
struct Simulate <: NativeOp end
NativeOps.threadsafe(::Simulate) = true
```
"""
threadsafe(::NativeOp) = false

# What messages call the operator.
opname(op::NativeOp) = nameof(typeof(op))

# The names of its arguments in a call with `count` inputs.
argument_names(op::NativeOp, count::Int) = list_arguments(op)

# Whether it is an updater, which may write the arrays in its fields and fails in phase `:update`.
is_updater(::NativeOp) = false

# Operators with the same number may use the arrays that each other's callbacks made.
owner_id(op::NativeOp) = objectid(op)

# A queued call reads the fields when its callback runs, so an assignment must come after it.
function Base.setproperty!(op::NativeOp, name::Symbol, value)
    await_fields(op)
    return invoke(setproperty!, Tuple{Any, Symbol, Any}, op, name, value)
end

function await_fields(op::NativeOp)
    ismutable(op) || return nothing
    # fatou-ignore discouraged-function: the address is only a key
    address = UInt(pointer_from_objref(op))
    GC.@preserve op await_calls(address)
    return nothing
end

await_calls(address::UInt) = in_callback() ||
    await_ticket(() -> @native start_calls_wait(address)::Union{Nothing, Handle})
