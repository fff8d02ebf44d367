# Dot expressions with functions of the user's, which become one kernel if they can be traced.

struct TracedKernel
    text::Symbol
    arrays::Vector{Any}
    scalars::Vector{Any}
end

# By the types of an expression and of its elements.
const TRACED_KERNELS = WorldCache{Union{Nothing, TracedKernel}}()

@nospecialize

# The result of `bc` with elements of type `T`, on the device of `like`, or `nothing` if it has no kernel.
function queue_traced(bc, T, like)
    kernel = cached(TRACED_KERNELS, Pair{typeof(bc), T}, traced_kernel, typeof(bc), T)
    kernel === nothing && return nothing
    arrays = Any[operand_at(bc, path) for path in kernel.arrays]
    for (index, x) in enumerate(arrays)
        x isa NDArray || (arrays[index] = only(invokelatest(operands_in, (x,), like)))
    end
    scalars = Any[kernel_scalar(operand_at(bc, source)) for source in kernel.scalars]
    return @queue broadcast(kernel.text, arrays, scalars)::NDArray
end

kernel_scalar(x) = x isa Integer ? Int64(x)::Int64 : Float64(x)::Float64

function operand_at(x, source)
    source isa FieldPath || return source
    for step in source.steps
        x = getfield(x, step)
    end
    return x
end

function traced_kernel(B::DataType, T)
    trace = Trace()
    try
        result = trace_operand!(trace, B, Int[])
        T = is_element(T) ? T : traced_type(result)
        is_element(T) || return nothing
        term = as_term!(trace, trace_call!(trace, convert, Any[T, result], 0))
        emit!(trace.kernel, "value,$(term.index)", T)
    catch e
        e isa Untraceable || rethrow()
        return nothing
    end
    (; words, arrays, scalars) = trace.kernel
    return TracedKernel(Symbol(join(words, ' ')), arrays, scalars)
end

# An element of the operand of type `X` that lies at `path`.
function trace_operand!(trace::Trace, X, path::Vector{Int})
    isconcretetype(X) || throw(Untraceable())
    at(name::Symbol) = [path; findfirst(==(name), fieldnames(X))::Int]
    if X <: Broadcasted
        f = trace_captured!(trace, type_parameters(X)[3], at(:f))
        types = fieldtypes(fieldtype(X, :args))
        args = Any[trace_operand!(trace, A, [at(:args); i]) for (i, A) in enumerate(types)]
        return trace_call!(trace, f, args, 0)
    elseif X <: RefValue
        return trace_captured!(trace, eltype(X), [path; 1])
    elseif X <: Number
        return trace_captured!(trace, X, path)
    end
    X <: Union{AbstractArray, Tuple} && is_element(eltype(X)) || throw(Untraceable())
    return new_input!(trace, "array", eltype(X), FieldPath(path))
end

# A value that is the same for every element. Its numbers are read at each call.
function trace_captured!(trace::Trace, X, path::Vector{Int})
    is_element(X) && return new_input!(trace, "scalar", X, FieldPath(path))
    X <: Type && type_argument(X) isa Type && return type_argument(X)
    isconcretetype(X) && isstructtype(X) && !ismutabletype(X) || throw(Untraceable())
    fields = Any[
        trace_captured!(trace, fieldtype(X, i), [path; i])
        for i in 1:fieldcount(X)
    ]
    return holder_of(X, fields)
end

@specialize
