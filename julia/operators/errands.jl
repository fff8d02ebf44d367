# A quick operator on small arrays that are ready runs at its call, as an *errand*: a runner computes it
# on copies, and hands the thread straight back. `src/callback/errand.rs` has the other half.
#
# If the callback waits, throws or uses the engine, the errand is *adopted*: it becomes an ordinary call
# that has started already. The caller, the runner and the callback's own tasks may each find that out,
# on any thread, so the first to `claim` the errand decides.

# The most bytes in an errand's inputs and result.
const ERRAND_BYTES = 16_384
const ERRAND_HEAD_BYTES = 32

# A slower callback is queued, so that its caller can go on and keep the engine busy.
const QUICK_NS = 20_000

# How many of an operator type's last forward calls were slow. One alone may just have been interrupted.
mutable struct Pace
    slow_runs::Int
    # When the last call ended, and whether that was soon after the one before.
    ended::UInt64
    is_busy::Bool
end

@generated pace_of(::Type{T}) where {T} = Pace(2, 0, false)

# In a stream of quick calls, the end of one stands for the start of the next, which saves reading the clock.
@inline function timing(f::F, op::NativeOp) where {F}
    pace = pace_of(typeof(op))
    start = pace.is_busy ? pace.ended : time_ns()
    pace.slow_runs += 1
    result = f()
    ended = time_ns()
    ended - start < QUICK_NS && (pace.slow_runs = 0)
    pace.ended, pace.is_busy = ended, ended - pace.ended < QUICK_NS
    return result
end

# The part of an errand that depends on its types.
struct ErrandCall{Op, S, I, Y}
    op::Op
    signature::S
    inputs::I
    output::Y
end

const RUNNING, CLAIMED, ADOPTED, DONE = 0:3

padded_bytes(::Type{T}, dims::Dims) where {T} = 16 * cld(sizeof(T) * prod(dims), 16)

# The result of the call as an errand, or `nothing` if it must be queued.
@inline function try_errand(
    ::Type{NDArray{T, N}},
    op::NativeOp,
    signature::Signature{I, A, O, U},
    dims::Tuple,
    inputs::Tuple,
) where {T, N, I, A, O, U}
    is_plain = !U && is_repeatable(op, signature) && O === Tuple{NDArray{T, N}}
    is_plain && !isempty(inputs) && pace_of(typeof(op)).slow_runs < 2 || return nothing
    threadsafe(op)::Bool && Threads.maxthreadid() > 1 && return nothing
    all(n -> 0 <= n <= ERRAND_BYTES, dims) &&
        prod(float, dims; init = 1.0) <= ERRAND_BYTES ||
        return nothing
    sizes = map(x -> padded_bytes(eltype(x), size(x)), inputs)
    starts = cumsum((ERRAND_HEAD_BYTES, sizes...))
    bytes = last(starts) + padded_bytes(T, dims)
    bytes <= ERRAND_BYTES && can_lend_thread() || return nothing
    implements(forward, op, signature) && reachable_arrays(op) === nothing || return nothing
    memory = Vector{UInt64}(undef, bytes >> 3)
    spec = (type_code(T), dims)
    # `@queue` could yield before the errand has its runner. An error will recur in the queue.
    sigatomic_begin()
    f = cglobal(:nativeops_start_errand)
    answer, _ = GC.@preserve memory call_native(
        f,
        (inputs, spec, UInt(pointer(memory)), bytes),
    )
    y = answer.tag == TAG_HANDLE ? adopt(NDArray{T, N}, Ptr{Cvoid}(answer.bits)) : nothing
    sigatomic_end()
    y === nothing && return nothing
    at(x::NDArray{S, M}, start::Int, ::Val{W}) where {S, M, W} = View{S, M, W}(
        pointer(memory) + start,
        size(x),
        memory,
        memory,
    )
    views = ntuple(i -> at(inputs[i], starts[i], Val(false)), Val(length(inputs)))
    call = ErrandCall(op, signature, views, at(y, last(starts), Val(true)))
    errand = Errand(call, y, memory, dynamic_scope(), RUNNING, nothing, nothing)
    switch_to_runner(errand)
    (@atomic errand.state) == DONE || adopted_request(errand)
    answer.attention == 0 || keep_pace()
    return y
end

head_word(errand::Errand, index::Int) = GC.@preserve errand unsafe_load(
    pointer(errand.memory),
    index,
)

function request_head(errand::Errand)
    is_train, seed = head_word(errand, 1) % Int, head_word(errand, 2)
    return RequestHead(0, FORWARD, is_train, seed, 0, cpu().code)
end

@inline needs_grad(::Errand, count::Val) = ntuple(Returns(false), count)

# Gives the state of `errand` once nobody else is changing it. If that is `RUNNING`, the caller must set
# the next one, and may not yield before.
@inline function claim(errand::Errand)
    while true
        (; old) = @atomicreplace errand.state RUNNING => CLAIMED
        old == CLAIMED || return old
        GC.safepoint()
    end
end

# The request that `errand` has become, or `nothing` if it has ended without one.
@noinline function adopted_request(errand::Errand)
    # The call below asks for its context, which is this errand.
    errand.adopter === current_task() && return nothing
    disable_sigint() do
        claim(errand) == RUNNING || return nothing
        errand.adopter = current_task()
        try
            errand.request = invokelatest(adopt_errand, errand.call, errand)::Handle
        finally
            errand.adopter = nothing
            @atomic errand.state = errand.request === nothing ? RUNNING : ADOPTED
        end
    end
    return errand.request
end

function adopt_errand((; op, signature, output)::ErrandCall, errand::Errand)
    (; is_train, seed) = request_head(errand)
    described = describe(op, signature, ((type_code(eltype(output)), size(output)),))
    return @native adopt_errand(described, errand.result, is_train != 0, seed)::Handle
end

# Runs the callback, and ends the errand. Ctrl-C is disabled on entry, and let into the callback.
function serve(errand::Errand)
    try
        sigatomic_end()
        enter_context(errand, errand.dynamic_scope::DynamicScope) do
            invokelatest(run_errand, errand.call, errand)
        end
        sigatomic_begin()
    catch e
        empty!(errand.memory)
        request = adopted_request(errand)::Handle
        return fail(request, e, catch_backtrace(), rooted(request_head(request).callback))
    end
    is_adopted = claim(errand) == ADOPTED
    (; memory) = errand
    target, bytes = Ptr{UInt8}(memory[3] % UInt), memory[4] % Int
    source = Ptr{UInt8}(pointer(memory)) + sizeof(memory) - padded_bytes(UInt8, (bytes,))
    empty!(memory)
    GC.@preserve errand unsafe_copyto!(target, source, bytes)
    is_adopted && return @native finish(nothing, nothing, errand.request)::Nothing
    @atomic :release errand.state = DONE
    return nothing
end

function run_errand((; op, inputs, output)::ErrandCall, errand::Errand)
    timing(() -> run_method(forward, op, errand, (), (inputs, (output,)), (output,)), op)
    return nothing
end
