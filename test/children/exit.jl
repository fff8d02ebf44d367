# Ways to leave the process. The argument picks one.

# Hooks run last in, first out, so this one follows the engine's.
ARGS[1] == "late-hook" && atexit(() -> println("late: ", sum(_ -> Array(x * x)[1], 1:10)))

using NativeOps

include("../support/callback.jl")

const x = NDArray(ones(Float32, 200, 200))
const how = ARGS[1]

busy() = foreach(_ -> increment(x * x), 1:200)

if how == "in-flight"
    busy()
    Callback((_...) -> (sleep(0.1); println("the last callback ran")))(x)
    Callback((_...) -> error("nobody reads this"))(x)
elseif how == "code"
    busy()
    exit(3)
elseif how == "late-hook"
    exit(3)
elseif how == "inside"
    y = Callback((_, x, _) -> wait(Callback((_...) -> exit(4))(x)))(x)
    busy()
    wait(y)
elseif how == "waiting"
    const event = Base.Event()
    @async Callback((_...) -> wait(event))(x)
    yield()
    GC.gc()
elseif how == "forgotten"
    # Nothing can wake this one, so its task is garbage.
    const started = Base.Event()
    Callback((_...) -> (notify(started); wait(Base.Event())))(x)
    wait(started)
    GC.gc()
    GC.gc()
elseif how == "spinning"
    spin() = while true
        GC.safepoint()
    end
    Callback((_...) -> spin())(x)
end
