# Reading the values of `NDArray`s.

# The values of `x`. Unless they will serve only as a `constant`, this refuses an array that is being
# differentiated, since the gradient could not follow them.
function read_values(x::NDArray{T, N}; constant::Bool = false) where {T, N}
    values = Array{T, N}(undef, size(x))
    read_values!(Bulk(values), x, constant)
    return values
end

function read_values!(target::Bulk, @nospecialize(x::NDArray), constant::Bool)
    return with_values(ticket -> (@native copy_out(ticket, target)::Nothing), x, constant)
end

# Returns `read(ticket)` once the ticket holds the values of `x`.
function with_values(read::F, @nospecialize(x::AnyNDArray), constant::Bool) where {F}
    return with_ticket(
        () -> @native start_read(x, constant)::Union{Nothing, Handle}
    ) do ticket
        ticket === nothing ? refuse_read() : read(ticket)
    end
end

@noinline function refuse_read()
    throw(ArgumentError(
        "`$(reader(stacktrace()))` cannot read the values of an NDArray that is being " *
            "differentiated, because the gradient would not follow them; use array operations or a " *
            "NativeOp, or read stop_gradient(x)",
    ))
end

# The innermost of `frames`, as far as the program's own code.
function within_library(frames::Vector{Base.StackTraces.StackFrame})
    function is_library(frame)
        file = string(frame.file)
        startswith(file, dirname(@__DIR__)) || return is_library_file(file)
        return !(basename(dirname(file)) in ("autodiff", "operators"))
    end
    return collect(Iterators.takewhile(is_library, frames))
end

# The function that the program called, and that led through library code alone to the read.
function reader(frames::Vector{Base.StackTraces.StackFrame})
    name = :Array
    for frame in within_library(frames)
        is_public = any(m -> Base.isexported(m, frame.func), loaded_modules_array())
        is_public && !(frame.func in (:|>, :ComposedFunction)) && (name = frame.func)
    end
    return name
end

# The values of `x` as a constant, if it is an array of the engine.
on_host(x) = x
on_host(x::NDArray) = read_values(x; constant = true)

Base.Array{T, N}(x::NDArray{<:Any, N}) where {T, N} = convert(Array{T, N}, read_values(x))
Base.collect(x::NDArray) = read_values(x)

# Whether a gradient is following `x`.
is_tracked(x::AnyNDArray) = @native is_tracked(x)::Bool
