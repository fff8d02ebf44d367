# Calling a `NativeOp`.

function (op::NativeOp)(given::Vararg{Any, N}; name = nothing) where {N}
    # Julia would build `given` on the heap, and look its type up, if it were used as a whole.
    inputs = ntuple(i -> given[i], Val(N))
    is_symbolic(op, inputs, name) && return compose(op, inputs, name)
    has_tracked(inputs) && return call_tracked(op, inputs)
    return call_operator(op, as_ndarrays(op, inputs))
end

# Whether a call builds a graph.
@inline function is_symbolic(op, inputs::Tuple, name)
    name === nothing && !any(x -> x isa Symbolic, inputs) && return false
    any(x -> x isa AbstractArray, inputs) && throw(mixed_inputs(opname(op)))
    return true
end

mixed_inputs(name) = ArgumentError(
    "$name: a graph node cannot take an array; make the array a Variable, and pass its value " *
        "when the graph runs",
)

# The inputs as `NDArray`s. Plain arrays are copied in, to the device of the others.
as_ndarrays(op, inputs::Tuple{Vararg{NDArray}}) = inputs

function as_ndarrays(op, inputs::Tuple)
    index = findfirst(x -> x isa NDArray, inputs)
    target = index === nothing ? cpu() : device(inputs[index])
    return map(inputs) do x
        x isa AnyNDArray && return x
        if !(
                x isa Union{AbstractArray, Number} &&
                    eltype(x) <: Element &&
                    isconcretetype(eltype(x))
            )
            advice = "pass arrays of Float16, Float32, Float64, Int8, UInt8, Int32, Int64 or Bool"
            throw(ArgumentError("$(opname(op)): an input is a $(typeof(x)); $advice"))
        end
        return copy_in(x, target)
    end
end

copy_in(x, target::Device) = NDArray(x; device = target)

@inline function call_operator(op::NativeOp, inputs::Tuple)
    sizes, elements = infer_lists(op, map(size, inputs), map(eltype, inputs))
    shapes, types, states = sizes[2], elements[2], length(sizes[3])
    is_dense_call(op, inputs, states) || return call_sparse(op, inputs)
    if length(list_outputs(op)) == 1
        T, dims = types[1], as_dims(shapes[1])
        Output = NDArray{T, length(dims)}
        signature = signature_of(op, typeof(inputs), Tuple{output_type(T, dims)}, states)
        y = try_errand(Output, op, signature, dims, inputs)
        y === nothing || return y
        return queue_call(Output, op, signature, ((type_code(T), dims),), inputs)
    end
    specs = [(T, as_dims(shape)) for (T, shape) in zip(types, shapes)]
    signature = signature_of(op, typeof(inputs), array_types(op, specs), states)
    return Tuple(queue_call(Vector{Any}, op, signature, specs, inputs))
end

queue_call(
    ::Type{R},
    op::NativeOp,
    signature::Signature,
    specs,
    inputs::Tuple,
) where {R} = @queue invoke_callback(describe(op, signature, specs), inputs)::R

array_types(@nospecialize(op::NativeOp), specs) = Tuple{(
    array_type(op, spec)
    for spec in specs
)...}

@inline function signature_of(op::NativeOp, ::Type{I}, ::Type{O}, states::Int) where {I, O}
    U = uses_ndarrays(op)::Bool
    states == 0 && return Signature{I, Tuple{}, O, U}()
    types = fieldtypes(I)
    return Signature{
        Tuple{types[1:(end - states)]...},
        Tuple{types[(end - states + 1):end]...},
        O,
        U,
    }()
end

# What Rust needs to make a host operator. This roots `op`, so the result must go to Rust once.
@inline function describe(
    op::NativeOp,
    signature::Signature{I, A, O, U},
    specs,
) where {I, A, O, U}
    # The callback will see methods that are newer than the caller.
    has(f) = implements(f, op, signature) ||
        invokelatest(implements, f, op, signature)::Bool
    has(forward) || throw(missing_method(forward, op, signature))
    has_backward = current_context() === nothing ?
        implements(backward, op, signature) :
        has(backward)
    derives = is_repeatable(op, signature) && (has_backward || !attempts_backward(op))
    flags = (differentiable(op)::Bool, (has_backward, derives), U, is_updater(op))
    address = ismutable(op) ? UInt(pointer_from_objref(op)) : nothing
    held = arrays_to_claim(op, address)
    callback = Callback(op, signature, held, dynamic_scope(), threadsafe(op)::Bool)
    identity = (root(callback), Symbol(opname(op)), owner_id(op))
    return identity, (fieldcount(I), fieldcount(A), specs), flags, (address, held)
end

# Earlier calls of a mutable operator may have been queued before its callbacks made an array that is
# now in a field. A claim on it would get ahead of them, so they must finish first.
@inline function arrays_to_claim(op::NativeOp, address::Union{Nothing, UInt})
    held = reachable_arrays(op)
    (held === nothing || address === nothing) && return held
    (@native holds_own(held, owner_id(op))::Bool) || return held
    await_calls(address)
    return reachable_arrays(op)
end

# For a graph: `op` as a Rust operator, given the specs from `infer_specs`. It can be called any number
# of times, but it notes the arrays in the fields of `op`, and the current logger, only now.
function callback_operator(
    @nospecialize(op::NativeOp),
    inputs::AbstractVector,
    outputs::AbstractVector,
)
    states = length(list_auxiliary_states(op))
    signature = signature_of(op, array_types(op, inputs), array_types(op, outputs), states)
    return @native callback_operator(describe(op, signature, outputs))::Handle
end
