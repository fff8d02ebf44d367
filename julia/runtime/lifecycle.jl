# Loading the library, and leaving the process in good order.

# At exit, queued work is given up once nothing has finished for this long.
const EXIT_PATIENCE_SECONDS = 5.0

function __init__()
    open_engine(something(pkgdir(@__MODULE__), PACKAGE_FOLDER))
    start_keepers()
    start_bridge()
    atexit(report_open_libraries)
    atexit(finish_at_exit)
    return nothing
end

# Lets queued work finish, and logs the failures that nobody has seen. An exit that reports an error,
# or that comes from inside a callback, abandons the queue.
function finish_at_exit(code::Integer)
    if code == 0 &&
            isempty(@native pending()::Vector{Any}) &&
            !(@native has_used_gpu()::Bool)
        return log_unseen_failures()
    end
    flush(stdout)
    flush(stderr)
    # A callback that never yields keeps this hook from running, so Rust watches from another thread.
    guard = @native guard_exit(EXIT_PATIENCE_SECONDS + 2, code)::Handle
    drained = code == 0 && !in_callback() && drain_queue()
    log_unseen_failures()
    drained ? release(guard) : abandon_queue(guard)
    return nothing
end

drain_queue() = drain(@native start_barrier()::Handle) && drain(start_device_wait())

drain(::Nothing) = true

function drain(ticket::Handle)
    finished, since = -1, time()
    while !is_ready(ticket)
        count = @native finished_tasks()::Int
        if count != finished
            finished, since = count, time()
        elseif time() - since > EXIT_PATIENCE_SECONDS
            names = join(
                unique(call.op for call in pending() if call.state == :running),
                ", ",
            )
            @warn "NativeOps is exiting without waiting any longer for $names"
            return false
        end
        sleep(0.002)
    end
    return true
end

function abandon_queue(guard::Handle)
    ABANDONED[] = true
    detach_bridge()
    return release(guard)
end

function log_unseen_failures()
    failures = OperatorError[]
    # The callback that is exiting, if one is, must not hide the failures of the top level.
    enter_context(@native top_level_context()::Handle) do
        while (failure = unseen_failure()) !== nothing
            push!(failures, failure)
        end
    end
    for failure in first(failures, 10)
        @error "An operator failed, and nothing read its result" exception = failure
    end
    length(failures) > 10 && @error "$(length(failures) - 10) more operators failed unseen"
    return nothing
end
