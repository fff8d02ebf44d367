# Waiting for the engine, by suspending a Julia task and never a thread.

mutable struct Waiter
    const event::Base.Event
    const task::Task
    const in_callback::Bool
    @atomic interrupted::Bool
    @atomic gone::Bool
end

is_interruptible(@nospecialize(x)) = x isa Waiter && !x.in_callback && !(@atomic x.gone)

in_callback() = current_context() !== nothing && @native in_callback()::Bool

# How long a waiter polls before it sleeps: about what sleeping and being woken would cost.
const POLL_NS = 30_000

is_ready(ticket::Handle) = @native is_ready(ticket)::Bool

# Set when an exit drops the queue. No wake-up comes after that, yet `atexit` hooks may still wait.
const ABANDONED = Ref(false)

function await(ticket::Handle)
    is_ready(ticket) && return nothing
    if ABANDONED[]
        drain(ticket) ||
            error("Julia is exiting, and the work that this waits for was dropped")
        return nothing
    end
    start, has_offered = time_ns(), false
    while time_ns() - start < POLL_NS
        # With messages and no runner to lend the thread to, the dispatcher must get it.
        lend_thread() || !(on_main_thread() && has_messages()) || break
        # A worker that needs this core gives it back when its share of a kernel is done.
        if (@native offer_core()::Bool) && !has_offered
            start, has_offered = time_ns(), true
        end
        is_ready(ticket) && return nothing
        GC.safepoint()
    end
    waiter = Waiter(Base.Event(), current_task(), in_callback(), false, false)
    count_sleeper(1)
    try
        (@native subscribe(root(waiter), ticket)::Bool) && wait(waiter.event)
    finally
        @atomic waiter.gone = true
        count_sleeper(-1)
    end
    (@atomic waiter.interrupted) && throw(InterruptException())
    return nothing
end

# Awaits the ticket that `start()` gives, if it gives one, and returns `finish(ticket)`. The ticket is
# released on every path, since a read holds up later writes. `start` must not use `@queue`, whose
# pacing could wait for the very ticket that it made.
function with_ticket(finish::F, start::S) where {F, S}
    ticket = nothing
    try
        sigatomic_begin()
        ticket = start()::Union{Nothing, Handle}
        sigatomic_end()
        ticket === nothing || await(ticket)
        return finish(ticket)
    finally
        release(ticket)
    end
end

await_ticket(start::S) where {S} = with_ticket(Returns(nothing), start)

# Waits for room in the queue, or in naive mode for the call that was just queued. If that fails, the
# caller is still at the line that made it, and the failure learns which line that is.
function await_pace()
    tasks = @native take_latest_tasks()::Union{Nothing, Vector{Any}}
    await_ticket(() -> @native start_pace()::Union{Nothing, Handle})
    tasks === nothing && return nothing
    for failure in @native failures_of(tasks[1]::Int, tasks[2]::Int)::Vector{Any}
        @native set_origin(failure::Handle, calling_lines())::Nothing
    end
    return nothing
end

await_queue() = await_ticket(() -> @native start_barrier()::Handle)

start_device_wait() = @native start_device_wait()::Union{Nothing, Handle}

# Waits for the call that decides the size of `x`, and notes that size. It throws if the call failed.
function await_size(@nospecialize(x::NDArray))
    dims = with_ticket(() -> @native start_size_wait(x)::Union{Nothing, Handle}) do ticket
        @native awaited_size(ticket, x)::Vector{Any}
    end
    setfield!(x, :dims, Tuple(dims))
    return nothing
end

is_settled(x::AnyNDArray) = @native is_settled(x)::Bool

"""
    wait(x::NDArray)

Wait until the work queued on `x` is done. Throws an [`OperatorError`](@ref) if it failed.
"""
function Base.wait(x::AnyNDArray)
    (lend_thread(); is_settled(x)) || wait_in_queue(x)
    return nothing
end

@noinline wait_in_queue(@nospecialize(x::AnyNDArray)) = with_ticket(
    ticket -> (@native check(ticket)::Nothing),
    () -> @native start_wait(x)::Handle
)

"""
    synchronize()

Wait for all the work queued so far, and throw the first failure that nobody has seen, once. Inside
an operator's callback it covers that callback's own work.

```julia
y = NDArray([1.0, 2.0]) .+ 1
synchronize()
```
"""
function synchronize()
    await_queue()
    await_ticket(start_device_wait)
    sweep_roots()
    failure = unseen_failure()
    failure === nothing || throw(failure)
    return nothing
end

function unseen_failure()
    while true
        try
            return @native report_unseen()::Nothing
        catch e
            e isa OperatorError || rethrow()
            # A Ctrl-C that ended a callback has been passed on already.
            e.cause isa InterruptException || return e
        end
    end
end

"""
    NativeOps.pending()

The calls that are queued or running, oldest first. Each is a named tuple of its `id`, its `op` and
`phase`, its `state` (`:running`, which includes waiting for a thread, or `:queued`), the ids that it
`waits_for`, and the id of the call whose callback made it (`inside`), or `nothing`. A task that is
waiting for an array appears as the op `"wait"`.

```julia
synchronize()
isempty(NativeOps.pending())
```
"""
function pending()
    return map(@native pending()::Vector{Any}) do (id, op, phase, inside, ahead)
        state = isempty(ahead) ? :running : :queued
        return PendingCall((id, op, Symbol(phase), state, ahead, inside))
    end
end

const PendingCall = @NamedTuple begin
    id::Int
    op::String
    phase::Symbol
    state::Symbol
    waits_for::Vector{Int}
    inside::Union{Nothing, Int}
end
