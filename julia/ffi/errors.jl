# Rust's errors as Julia exceptions.

# An exception that a callback threw, rooted while a failure refers to it.
struct Thrown
    exception::Any
    backtrace::Vector{Any}
    # What to tell the operator's author, if the exception comes of how the method is written.
    advice::Union{Nothing, String}
end

"""
    OperatorError

Thrown by every read of an array whose operator failed while running, or that depends on such an
array. The fields describe the innermost failure:

- `op::String`: the operator's name
- `phase::Symbol`: `:forward`, `:backward` or `:update`
- `cause`: the very exception that was thrown

```julia
y = FunctionOp(x -> error("no"))(NDArray([1.0]))
try
    Array(y)
catch e
    e.cause    # ErrorException("no")
end
```
"""
struct OperatorError <: Exception
    op::String
    phase::Symbol
    cause::Any
    backtrace::Vector{Any}
    advice::Union{Nothing, String}
    failure::Handle
end

error_kind(@nospecialize(reply)) = (reply::SimpleVector)[1]::String

function exception(reply::Vector{Any})
    kind = reply[1]::String
    kind == "operator" || return thrown(reply).exception
    (op, phase), cause = reply[2]::Vector{Any}, thrown(reply[3]::Vector{Any})
    return OperatorError(
        op,
        Symbol(phase),
        cause.exception,
        cause.backtrace,
        cause.advice,
        reply[4],
    )
end

function thrown(reply::Vector{Any})
    kind = reply[1]::String
    if kind == "thrown" || kind == "no backward"
        found = rooted(reply[2]::Int)
        release(reply[3]::Handle)
        return found isa Thrown ? found : Thrown(missing_backward(found), Any[], nothing)
    end
    cause = if kind == "shape"
        DimensionMismatch(reply[2]::String)
    elseif kind == "argument"
        ArgumentError(reply[2]::String)
    elseif kind == "inexact"
        T = element_type(reply[2]::Int)
        InexactError(nameof(T), T, reply[3]::Float64)
    elseif kind == "domain"
        DomainError(reply[2]::Float64, reply[3]::String)
    elseif kind == "divide"
        DivideError()
    elseif kind == "singular"
        LinearAlgebra.SingularException(reply[2]::Int + 1)
    elseif kind == "indefinite"
        LinearAlgebra.PosDefException(reply[2] === nothing ? -1 : reply[2]::Int + 1)
    elseif kind == "memory"
        OutOfMemoryError()
    else
        ErrorException(reply[2]::String)
    end
    return Thrown(cause, Any[], nothing)
end

# A failure that arrives from another process has lost its Rust half.
is_local(e::OperatorError) = e.failure.pointer != C_NULL

function Base.showerror(io::IO, e::OperatorError)
    print(io, "OperatorError: ", e.op, " failed in ", e.phase)
    origin = is_local(e) ? (@native origin(e.failure)::Union{Nothing, Vector{Any}}) : Any[]
    if is_local(e)
        show_chain(io, @native failure_chain(e.failure)::Vector{Any})
        foreach(line -> print(io, "\n  queued by ", line), something(origin, ()))
    end
    e.advice === nothing || print(io, "\nhint: ", e.advice)
    print(io, "\ncaused by: ")
    showerror(io, e.cause)
    if is_local(e) && !isempty(e.backtrace)
        show_backtrace(io, within_callback(frames_of(e.backtrace)))
        println(io)
    end
    if origin === nothing
        print(
            io,
            "\nTo see the line that queued this call, run with NATIVEOPS_ENGINE=naive.",
        )
    end
    return nothing
end

# `frames` without those of the runner that called the callback, if they are a callback's.
function within_callback(frames::Vector{Base.StackTraces.StackFrame})
    ours = findfirst(
        frame -> endswith(string(frame.file), "julia/operators/callbacks.jl"),
        frames,
    )
    return frames[1:(something(ours, length(frames) + 1) - 1)]
end

const PACKAGE_FOLDER = dirname(dirname(@__DIR__))

is_own_file(file::String) = any(
    folder -> startswith(file, joinpath(PACKAGE_FOLDER, folder, "")),
    ("julia", "ext"),
)

is_users(frame::Base.StackTraces.StackFrame) = !is_own_file(string(frame.file)) &&
    !is_library_file(string(frame.file))

# The innermost lines of the user's program that lead to the present call.
function calling_lines()
    frames = within_statement(within_callback(stacktrace()))
    frames = first(filter(is_users, frames), 3)
    return String["$(frame.func) at $(frame.file):$(frame.line)" for frame in frames]
end

# Prints the operators around a failure, with a recursion on one line.
function show_chain(io::IO, chain::Vector{Any})
    start, lines = 1, 0
    while start <= length(chain) && lines < 20
        stop = something(findnext(!isequal(chain[start]), chain, start), length(chain) + 1)
        op, phase = chain[start]
        print(io, "\n  inside ", phase, " of ", op)
        stop - start > 1 && print(io, " (", stop - start, " levels)")
        start, lines = stop, lines + 1
    end
    start <= length(chain) &&
        print(io, "\n  and ", length(chain) - start + 1, " more levels")
    return nothing
end

Base.show(io::IO, e::OperatorError) = print(
    io,
    "OperatorError(",
    repr(e.op),
    ", ",
    repr(e.phase),
    ", ",
    repr(e.cause),
    ")",
)
