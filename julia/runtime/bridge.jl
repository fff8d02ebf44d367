# The tasks that serve Rust's channel. They all live on the main thread, which alone touches `BRIDGE`.
#
# - A *runner* takes messages and runs callbacks, one after another, until the channel is empty. If a
#   callback waits, only that runner is suspended.
# - The *dispatcher* wakes when Rust rings, and sees to it that a runner is awake if there are
#   messages. Rust rings for each message, and again whenever a runner leaves messages behind, so a
#   suspended runner never strands them (see `src/callback/channel.rs`).
# - A task that is about to wait may *lend* the thread straight to an idle runner, which hands it
#   back when the channel is empty. That skips the scheduler and the event loop. Rust also rings
#   while there is a lender, so if the callback suspends, the dispatcher reschedules the lender.
#
# Runners disable Ctrl-C except inside a callback and while idle, so no message is ever dropped.

mutable struct Bridge
    bell::Union{Nothing, Base.AsyncCondition}
    const idle::Vector{Task}
    # Runners that are scheduled or running, and not inside a callback.
    awake::Int
    lender::Union{Nothing, Task}
    # What the lender has brought, if it is not there for the channel.
    errand::Union{Nothing, Errand}
    # The tick in which the bridge last let other tasks run.
    yielded::Int
    sleepers::Int
    runners::Int
end

const BRIDGE = Bridge(nothing, Task[], 0, nothing, nothing, 0, 0, 0)

const MAX_IDLE_RUNNERS = 4

# Each runner has a stack, and Linux allows a process about 30,000 of those by default.
const MAX_RUNNERS = 24_000

# The address space that new runners must leave, since Julia aborts if its compiler finds none.
const SPARE_ADDRESS_SPACE = 512 << 20

# The time of the kernel's last tick, which comes every few milliseconds and is much quicker to read
# than `time_ns()`. Callbacks and lenders let other tasks have a turn once in each tick.
function current_tick()
    monotonic_coarse, time = 6, Ref((0, 0))
    @ccall clock_gettime(monotonic_coarse::Cint, time::Ptr{Tuple{Int, Int}})::Cint
    return 1_000_000_000 * time[][1] + time[][2]
end

has_messages() = @ccall nativeops_has_messages()::Bool

on_main_thread() = Threads.threadid() == 1

function start_bridge()
    bell = Base.AsyncCondition()
    @native attach(wake_up_call(bell)..., event_poller())::Nothing
    # Finalizers run newest first, so this precedes the one that closes the handle at exit.
    finalizer(_ -> detach_bridge(), bell)
    BRIDGE.bell = bell
    count_sleeper(0)
    schedule(errormonitor(main_thread_task(() -> dispatch(bell))))
    return nothing
end

# A process that precompiles a package ends only when its event loop has no live handle, but a loop
# with none is not run at all. So there the bell counts as live only while a task sleeps on it.
function count_sleeper(change::Int)
    is_precompiling() || return nothing
    return set_live(() -> (BRIDGE.sleepers += change) > 0, BRIDGE.bell::Base.AsyncCondition)
end

detach_bridge() = @native detach()::Nothing

function dispatch(bell::Base.AsyncCondition)
    while isopen(bell)
        try
            disable_sigint(wake_runner)
            wait(bell)
        catch e
            e isa InterruptException ? forward_interrupt() : isopen(bell) && rethrow()
        end
    end
    return nothing
end

function wake_runner()
    reschedule_lender()
    BRIDGE.awake == 0 && has_messages() || return nothing
    if isempty(BRIDGE.idle)
        has_room_for_runner() || return refuse_message()
        BRIDGE.runners += 1
    end
    BRIDGE.awake += 1
    schedule(isempty(BRIDGE.idle) ? main_thread_task(run_messages) : pop!(BRIDGE.idle))
    return nothing
end

function has_room_for_runner()
    BRIDGE.runners < MAX_RUNNERS || return false
    # An inaccessible, private, anonymous mapping takes address space and no memory.
    start = ccall(
        :mmap,
        Int,
        (Ptr{Cvoid}, Csize_t, Cint, Cint, Cint, Int),
        C_NULL,
        SPARE_ADDRESS_SPACE,
        0,
        0x22,
        -1,
        0,
    )
    start == -1 && return false
    ccall(:munmap, Cint, (Int, Csize_t), start, SPARE_ADDRESS_SPACE)
    return true
end

# Answers one message without a runner. Rust rings again if more are left.
function refuse_message()
    message = @native take(false)::Union{Nothing, Int, Handle}
    if message isa Handle
        problem = "Julia has no room for another task's stack, with $(BRIDGE.runners) callbacks waiting"
        fail(
            message,
            ErrorException("$problem; nest less deeply, or raise `ulimit -v`"),
            Any[],
        )
    elseif message isa Int
        wake_waiter(message)
    end
    return nothing
end

wake_waiter(id::Int) = notify((unroot(id)::Waiter).event)

function take_lender()
    lender = BRIDGE.lender
    BRIDGE.lender = nothing
    return lender
end

function reschedule_lender()
    lender = take_lender()
    lender === nothing || schedule(lender)
    return nothing
end

# Yields if a tick has passed and there is more to serve, and says whether it did.
function share_thread()
    current_tick() != BRIDGE.yielded && has_messages() || return false
    reschedule_lender()
    yield()
    BRIDGE.yielded = current_tick()
    return true
end

# Runs waiting callbacks at once, if this is the main thread. Says whether anything else ran.
function lend_thread()
    on_main_thread() && has_messages() || return false
    share_thread() && return true
    isempty(BRIDGE.idle) && return false
    switch_to_runner(nothing)
    return true
end

can_lend_thread() = on_main_thread() && !isempty(BRIDGE.idle) && !in_finalizer()

function switch_to_runner(errand::Union{Nothing, Errand})
    sigatomic_begin()
    reschedule_lender()
    BRIDGE.lender, BRIDGE.errand = current_task(), errand
    BRIDGE.awake += 1
    switch_to(pop!(BRIDGE.idle))
    sigatomic_end()
    return nothing
end

function run_messages()
    sigatomic_begin()
    while true
        serve_next() && continue
        BRIDGE.awake -= 1
        length(BRIDGE.idle) < MAX_IDLE_RUNNERS || break
        push!(BRIDGE.idle, current_task())
        lender = take_lender()
        lender === nothing ? sit_idle() : switch_to(lender)
    end
    BRIDGE.runners -= 1
    reschedule_lender()
    sigatomic_end()
    return nothing
end

# Serves one message, if there is one. It has a frame of its own so that an idle runner's stack does
# not keep the last request's memory alive.
@noinline function serve_next()
    errand = BRIDGE.errand
    if errand !== nothing
        BRIDGE.errand = nothing
        BRIDGE.awake -= 1
        serve(errand)
        BRIDGE.awake += 1
        return false
    end
    message = @native take(BRIDGE.lender !== nothing)::Union{Nothing, Int, Handle}
    if message isa Handle
        BRIDGE.awake -= 1
        serve(message)
        BRIDGE.awake += 1
        share_thread()
    elseif message isa Int
        wake_waiter(message)
    end
    return message !== nothing
end

function sit_idle()
    task = current_task()
    # A thread with nothing to do sleeps inside the task that ran last, and Ctrl-C lands there.
    while task in BRIDGE.idle || is_scheduled(task)
        try
            sigatomic_end()
            wait()
            sigatomic_begin()
        catch e
            e isa InterruptException || rethrow()
            forward_interrupt()
        end
    end
    return nothing
end

# Passes on a Ctrl-C that landed in one of the bridge's tasks: to whoever waits for the engine, or
# else to the foreground task.
function forward_interrupt()
    disable_sigint() do
        foreground = foreground_task()
        waiters = with_roots(() -> filter(is_interruptible, root_slots()))
        index = findfirst(waiter -> waiter.task === foreground, waiters)
        if !isempty(waiters)
            waiter = waiters[something(index, 1)]::Waiter
            @atomic waiter.interrupted = true
            notify(waiter.event)
        elseif foreground !== nothing && !istaskdone(foreground)
            BRIDGE.lender === foreground && take_lender()
            schedule(foreground, InterruptException(); error = true)
        end
    end
    return nothing
end
