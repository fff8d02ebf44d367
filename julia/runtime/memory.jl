# Keeping memory bounded. Julia's collector cannot see Rust's bytes, so Rust counts them and asks.

function collect_garbage(full::Bool)
    sweep_roots()
    GC.gc(full)
    return @native collected(full)::Bool
end

# Called when Rust reports a long queue, much new memory, a warning, or naive mode, after the call `f`.
@noinline function keep_pace(f::Ptr{Cvoid} = C_NULL)
    is_copying_in = f == cglobal(:nativeops_copy_in)
    log_staging()
    await_pace()
    if (@native needs_collection(is_copying_in)::Bool) && collect_garbage(false)
        # Pacing counts only the results of queued calls, so their inputs may be what survived.
        in_callback() || await_queue()
        collect_garbage(true)
    end
    return nothing
end

# Called before an allocation that failed is tried again. Queued work holds memory too.
@noinline function reclaim_memory()
    await_queue()
    # The first collection frees handles, which lets Rust release operators that hold more of them.
    collect_garbage(true)
    collect_garbage(true)
    return nothing
end

"""
    free!(x::NDArray)

Drop this handle now instead of at the next garbage collection. Using `x` afterwards throws. The
memory is reused once queued work, views and gradients no longer need it.

```julia
x = NDArray(rand(Float32, 1000, 1000))
y = x .+ 1
free!(x)
```
"""
function free!(x::AnyNDArray)
    @atomic x.mirror = nothing
    return release(x)
end

# `f(x)`, for a new array that nothing else holds. Its memory is reused without a collection.
consuming(f::F, x) where {F} = f(x)

function consuming(f::F, x::NDArray) where {F}
    result = f(x)
    result === x || free!(x)
    return result
end

"""
    memory_stats(device = cpu())

The bytes that arrays hold (`live`), that are idle and kept for reuse (`pooled`), and the most that
`live` has been (`peak`).

```julia
memory_stats().live
```
"""
function memory_stats(device::Device = cpu())
    live, pooled, peak = @native memory_stats(device)::Vector{Any}
    return (; live = live::Int, pooled = pooled::Int, peak = peak::Int)
end
