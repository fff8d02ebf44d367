# Sparse arrays as the inputs and outputs of a `NativeOp`, whose callbacks get copies of them.

# The type that stands for `spec` in a `Signature` of `op`.
function array_type(@nospecialize(op::NativeOp), @nospecialize(spec))
    T, N, kind = spec[1], length(spec[2]), spec_storage(spec)
    kind === :dense && return output_type(T, spec[2])
    if N == 0 || !(spec[2] isa Dims) || (kind === :csr && N != 2)
        throw(DimensionMismatch("$(opname(op)): $kind storage cannot hold size $(spec[2])"))
    end
    return uses_ndarrays(op) ?
        SparseNDArray{T, N, kind} :
        host_type(SparseNDArray{T, N, kind})
end

host_type(::Type{SparseNDArray{T, N, :row_sparse}}) where {T, N} = RowSparseArray{T, N}

function host_type(::Type{<:SparseNDArray})
    throw(ArgumentError(
        "a callback gets a CSR array as a SparseMatrixCSC; run `using SparseArrays`",
    ))
end

load_operand(::Type{H}, request::Handle, index::Int, dims::Dims) where {H} = H(
    Entries{eltype(H)}(@native operand_parts(request, index)::Handle),
    dims,
)

# Hands Rust the sparse arrays among `arrays`, which follow `skipped` others in the request.
@inline function store_operands(request::Handle, arrays::Tuple, skipped::Int)
    arrays isa Tuple{Vararg{Union{Nothing, View, AnyNDArray}}} && return nothing
    for (index, a) in enumerate(arrays)
        a isa Union{Nothing, View} && continue
        @native set_operand_parts(request, skipped + index - 1, as_parts(a))::Nothing
    end
    return nothing
end

"""
    NativeOps.infer_storage(op, in_storage) -> (in, out)

Like [`infer_shape`](@ref), for how arrays are stored: `:dense`, `:csr` or `:row_sparse`. By default
the inputs may be stored in any way and the outputs are dense.

```julia
struct Sparsify <: NativeOp end
NativeOps.infer_storage(::Sparsify, in_storage) = (in_storage, [:row_sparse])
NativeOps.forward(::Sparsify, (x,), (y,)) = copyto!(y, x)
NativeOps.storage(Sparsify()([0.0 1.0; 0.0 2.0]))    # :row_sparse
```
"""
infer_storage(::NativeOp, in_storage) = nothing

is_valid(::typeof(infer_storage), x) = x in STORAGE_KINDS

spec_storage(spec) = spec === nothing || length(spec) < 3 ?
    :dense :
    STORAGE_KINDS[spec[3] + 1]

with_storage(spec::Tuple, kind::Symbol) = kind === :dense ?
    spec :
    (spec..., storage_code(kind))

spec_of(x::AnyNDArray) = with_storage((eltype(x), size(x)), storage(x))

# The specs of the `outputs` of `op`, with their storage.
function with_output_storage(
    @nospecialize(op::NativeOp),
    inputs::AbstractVector,
    outputs::Vector,
)
    arguments, states, count = arity(op, length(inputs))
    given = Tuple(spec_storage(spec) for spec in inputs[1:arguments])
    infer_storage(op, given) === nothing && return outputs
    wanted, kinds, _ = inferred(infer_storage, op, given, states, count)
    for (name, want, have) in zip(input_names(op, length(inputs)), wanted, given)
        want in (nothing, have) && continue
        problem = "$name is stored as $have, but infer_storage requires $want"
        throw(ArgumentError("$(opname(op)): $problem"))
    end
    return Any[with_storage(spec, kind) for (spec, kind) in zip(outputs, kinds)]
end

# For most operators this is known at compile time.
@inline function is_dense_call(op::NativeOp, inputs::Tuple, states::Int)
    inputs isa Tuple{Vararg{NDArray}} || return false
    return infer_storage(op, repeated(:dense, length(inputs) - states)) === nothing
end

function call_sparse(@nospecialize(op::NativeOp), @nospecialize(inputs::Tuple))
    handle = callback_operator(op, infer_specs(op, Any[spec_of(x) for x in inputs])...)
    outputs = @queue invoke(handle, inputs)
    release(handle)
    return outputs isa Vector{Any} ? Tuple(outputs) : outputs
end
