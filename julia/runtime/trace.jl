# Tracing a program, and the table of its time by operator.

const TraceRow = @NamedTuple{
    op::String,
    phase::Symbol,
    calls::Int,
    run::Float64,
    wait::Float64,
}

struct TraceTable <: AbstractVector{TraceRow}
    rows::Vector{TraceRow}
end

Base.size(table::TraceTable) = size(table.rows)
Base.getindex(table::TraceTable, index::Int) = table.rows[index]

function Base.show(io::IO, ::MIME"text/plain", table::TraceTable)
    function milliseconds(seconds::Float64)
        whole, thousandths = divrem(round(Int, 1.0e6seconds), 1000)
        return "$whole.$(lpad(thousandths, 3, '0'))"
    end
    lines = [("operator", "phase", "calls", "run (ms)", "wait (ms)")]
    for (; op, phase, calls, run, wait) in table
        push!(
            lines,
            (op, string(phase), string(calls), milliseconds(run), milliseconds(wait)),
        )
    end
    widths = ntuple(column -> maximum(line -> textwidth(line[column]), lines), 5)
    pads = (rpad, rpad, lpad, lpad, lpad)
    cells(line) = map((pad, cell, width) -> pad(cell, width), pads, line, widths)
    join(io, (join(cells(line), "  ") for line in lines), '\n')
    return nothing
end

"""
    NativeOps.trace(f, path)

Calls `f()`, then `synchronize()`, and writes a Chrome trace of the calls made meanwhile to `path`.
It has a lane for each engine thread and each Julia thread, and shows each call's wait and run.
Open it in Perfetto or `chrome://tracing`. If `f` throws, the calls that have ended are still written.

Returns the time by operator, longest run first: a vector of named tuples with the `op`, its `phase`,
the number of `calls`, and the total seconds of their `run` and of their `wait` before it.

```julia
x = NativeOps.rand(512, 512)
NativeOps.trace(() -> sum(x * x), "trace.json")
```
"""
function trace(@nospecialize(f), path::AbstractString)
    running = @native start_trace(path)::Handle
    local rows
    try
        f()
        synchronize()
    finally
        rows = @native finish_trace(running)::Vector{Any}
    end
    return TraceTable([
        TraceRow((op, Symbol(phase), rest...))
        for (op, phase, rest...) in rows
    ])
end
