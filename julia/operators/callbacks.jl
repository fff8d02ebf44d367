# Running one request from Rust: building its arrays, calling `forward` or `backward`, and finishing
# it exactly once.

# The array types of a call's arguments `I`, states `A` and outputs `O`, as tuple types of `NDArray`s,
# and whether its callbacks take those (`U`) or views. A sparse array has the type that they take, and
# an output whose size the data decides is an `Unsized`.
struct Signature{I, A, O, U} end

# What stays rooted for a call.
mutable struct Callback
    const op::Any
    const signature::Any
    const held::Union{Nothing, Vector{Any}}
    const dynamic_scope::DynamicScope
    const parallel::Bool
end

# The first words of a request (see `src/callback/request.rs`). A flag for each argument follows, and
# then the arrays.
struct RequestHead
    callback::Int
    kind::Int
    is_train::Int
    seed::UInt64
    saved::Int
    device::Int
end

const FORWARD, BACKWARD, DERIVED = 0:2

const HEAD_WORDS = fieldcount(RequestHead)

request_words(request::Handle) = header(request.pointer).details
request_head(request::Handle) = GC.@preserve request unsafe_load(Ptr{RequestHead}(
    request_words(request),
))

mutable struct CallContext{G <: Tuple, A <: Tuple}
    const is_train::Bool
    const device::Device
    const needs_grad::G
    const aux::A
    saved::Any
    const seed::UInt64
    generator::Union{Nothing, Random.Xoshiro}
end

Base.propertynames(::CallContext) = (:is_train, :rng, :device, :needs_grad, :saved, :aux)

@inline function Base.getproperty(ctx::CallContext, name::Symbol)
    name === :rng || return getfield(ctx, name)
    ctx.generator === nothing && (ctx.generator = Random.Xoshiro(ctx.seed))
    return ctx.generator::Random.Xoshiro
end

@inline function needs_grad(request::Handle, ::Val{N}) where {N}
    words = request_words(request)
    return GC.@preserve request ntuple(i -> unsafe_load(words, HEAD_WORDS + i) != 0, Val(N))
end

@inline function left_by_forward(request::Union{Handle, Errand})
    id = request_head(request).saved
    return id == 0 ? nothing : rooted(id)
end

function CallContext(request::Union{Handle, Errand}, needs_grad::Tuple, aux::Tuple)
    head, left = request_head(request), left_by_forward(request)
    saved = left isa SavedWithFields ? left.saved : left
    device = Device(head.device)
    return CallContext(
        head.is_train != 0,
        device,
        needs_grad,
        aux,
        saved,
        head.seed,
        nothing,
    )
end

# The types of the tuples that a callback gets: arguments, states and outputs, and for backward also
# the output and the input gradients.
function operand_types(::Type{Signature{I, A, O, U}}, is_backward::Bool) where {I, A, O, U}
    function operand(X, writable)
        X <: Unsized ||
            return U || !(X <: NDArray) ? X : View{eltype(X), ndims(X), writable}
        Sized = operand(NDArray{eltype(X), ndims(X)}, writable)
        return is_backward ? Sized : unsized_type(Sized)
    end
    arrays(list, writable) = Any[operand(X, writable) for X in fieldtypes(list)]
    gradients(list, writable) = Any[
        eltype(X) <: AbstractFloat ? X : Nothing
        for X in arrays(list, writable)
    ]
    groups = [arrays(I, false), arrays(A, true), arrays(O, !is_backward)]
    dense = Tuple{(NDArray{eltype(X), ndims(X)} for X in fieldtypes(O))...}
    is_backward && push!(groups, gradients(dense, false), gradients(I, true))
    return groups
end

@generated function operands(
    ::Signature{I, A, O, U},
    ::Val{B},
    request::Handle,
    open::Vector{UInt64},
) where {I, A, O, U, B}
    position, count = HEAD_WORDS + fieldcount(I), 0
    next_word() = :(unsafe_load(words, $(position += 1)))
    function operand(X)
        count += 1
        X === Nothing && return nothing
        unsized(dims) = :(
            unsized_operand(
                $X,
                request,
                $(count - 1 - fieldcount(I) - fieldcount(A)),
                $dims,
                open,
            )
        )
        U && return X <: Unsized ? unsized(:(arrays[$count].dims)) : :(arrays[$count]::$X)
        address = :(Ptr{$(eltype(X))}($(next_word()) % UInt))
        dims = :(($([next_word() for _ in 1:ndims(X)]...),))
        X <: Unsized && return unsized(dims)
        X <: View || return :(load_operand($X, request, $(count - 1), $dims))
        return :($X($address, $dims, open, request))
    end
    groups = operand_types(Signature{I, A, O, U}, B)
    tuples = [Expr(:tuple, map(operand, group)...) for group in groups]
    return quote
        arrays = U ? request_arrays(request) : nothing
        words = request_words(request)
        GC.@preserve request ($(tuples...),)
    end
end

request_arrays(request::Handle) = @native request_arrays(request)::Vector{Any}

# The argument types of the two forms of `forward` (or, for `B`, `backward`): with `ctx`, and without.
@generated function method_types(::Type{Op}, ::S, ::Val{B}) where {Op, S <: Signature, B}
    inputs, aux, outputs, grads... = [Tuple{group...} for group in operand_types(S, B)]
    data = B ? (grads[1], inputs, outputs, grads[2]) : (inputs, outputs)
    ctx = CallContext{NTuple{fieldcount(inputs), Bool}, aux}
    return :((Tuple{Op, $ctx, $(data...)}, Tuple{Op, $(data...)}))
end

@inline function implements(f::F, op::NativeOp, signature::Signature) where {F}
    with_context, without = method_types(typeof(op), signature, Val(f === backward))
    return takes(f, with_context) || takes(f, without)
end

# Calls `f`, with a context if it takes one, and returns what is to be saved.
@inline function run_method(
    f::F,
    op,
    request::Union{Handle, Errand},
    aux::Tuple,
    data::Tuple,
    results,
) where {F}
    needed = needs_grad(request, Val(length(data[f === forward ? 1 : 2])))
    wanted = f === forward ? bits(map(Returns(true), results)) : bits(needed)
    changed = f === backward && ismutable(op) ?
        changed_fields(op, left_by_forward(request)) :
        UInt64(0)
    plain = Tuple{typeof(op), map(typeof, data)...}
    with_context = Tuple{
        typeof(op),
        CallContext{typeof(needed), typeof(aux)},
        map(typeof, data)...,
    }
    if takes(f, with_context)
        ctx = CallContext(request, needed, aux)
        returned = f(op, ctx, data...)
        review, saved = review_results(f, op, with_context, wanted), ctx.saved
    else
        returned = f(op, data...)
        review, saved = review_results(f, op, plain, wanted), nothing
    end
    results = resized_outputs(op, results)
    returned === saved ||
        returned isa Unsized ||
        check_returned(op, f, returned, results, aux)
    changed == 0 || review_fields(review, op, changed)
    f === forward && any(needed) || return nothing
    return ismutable(op) ? SavedWithFields(saved, field_ids(op)) : saved
end

function run_forward(
    op::NativeOp,
    signature::Signature,
    request::Handle,
    open::Vector{UInt64},
)
    inputs, aux, outputs = operands(signature, Val(false), request, open)
    saved = timing(
        () -> run_method(forward, op, request, aux, (inputs, outputs), outputs),
        op,
    )
    store_operands(request, (aux..., map(resized, outputs)...), length(inputs))
    return saved
end

function run_backward(
    op::NativeOp,
    signature::Signature,
    request::Handle,
    open::Vector{UInt64},
)
    inputs, aux, outputs, out_grads, in_grads = operands(
        signature,
        Val(true),
        request,
        open,
    )
    run_method(backward, op, request, aux, (out_grads, inputs, outputs, in_grads), in_grads)
    store_operands(request, aux, length(inputs))
    store_operands(request, in_grads, length(inputs) + length(aux) + 2 * length(outputs))
    return nothing
end

# The error for the gradient of a call whose operator has no fitting `backward`.
missing_backward(callback::Callback) = missing_method(
    backward,
    callback.op,
    callback.signature,
)

function serve(request::Handle)
    callback = rooted(request_head(request).callback)::Callback
    if callback.parallel && Threads.maxthreadid() > 1
        errormonitor(
            Threads.@spawn :default disable_sigint(() -> respond(callback, request))
        )
    else
        respond(callback, request)
    end
    return nothing
end

# Runs the callback and finishes its request. Ctrl-C is disabled on entry, and let into the callback.
function respond(callback::Callback, request::Handle)
    open = UInt64[0]
    kind = request_head(request).kind
    saved = try
        sigatomic_end()
        result = enter_context(request, callback.dynamic_scope) do
            kind == DERIVED && return invokelatest(run_derived, callback, request)
            run = kind == BACKWARD ? run_backward : run_forward
            invokelatest(run, callback.op, callback.signature, request, open)
        end
        sigatomic_begin()
        result
    catch e
        empty!(open)
        return fail(request, e, catch_backtrace(), callback)
    end
    empty!(open)
    saved === nothing && return @native finish(nothing, nothing, request)::Nothing
    return @native finish(nothing, root(saved), request)::Nothing
end

# The inner operator's failure that `e` is, or that it carries out of the callback's own tasks.
function passed_failure(@nospecialize(e))
    e isa TaskFailedException && return passed_failure(e.task.result)
    if e isa CompositeException
        inner = map(passed_failure, e.exceptions)
        same(x) = x !== nothing && x.cause === inner[1].cause
        return !isempty(inner) && all(same, inner) ? inner[1] : nothing
    end
    return e isa OperatorError && is_local(e) ? e : nothing
end

@noinline function fail(
    request::Handle,
    @nospecialize(e),
    backtrace::Vector,
    callback::Union{Nothing, Callback} = nothing,
)
    inner = passed_failure(e)
    if inner !== nothing
        @native finish_with(inner.failure, request)::Nothing
    else
        e isa InterruptException && on_main_thread() && forward_interrupt()
        text = text_for_other_ranks(e)
        kind = request_head(request).kind
        f = kind == FORWARD ? forward : backward
        advice = callback === nothing || kind == DERIVED ?
            nothing :
            invokelatest(failure_advice, f, callback.op, callback.signature, e)
        @native finish(
            (root(Thrown(e, backtrace, advice)), text),
            nothing,
            request,
        )::Nothing
    end
    return nothing
end
