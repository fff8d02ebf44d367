# Dot expressions that are computed at their call, on the caller's task: those that use mutable state,
# which may have changed by the time that a callback runs, and those whose type only values can tell.

# What it takes to run an expression again as it ran at its call. If it `writes` its state, each run
# gets a copy of `tree`.
struct Replay <: Sealed
    tree::Union{Broadcasted, Thrown}
    writes::Bool
    rng::Random.Xoshiro
    world::UInt
end

# Gives `f(tree)`, with the random numbers of the first run.
function replay(@nospecialize(f), (; tree, writes, rng)::Replay)
    after = copy(Random.default_rng())
    copy!(Random.default_rng(), rng)
    try
        return f(writes ? copy_state(outcome(tree)) : outcome(tree))
    finally
        copy!(Random.default_rng(), after)
    end
end

# An expression that has been computed. Where that threw, a `Thrown` stands for the values or slopes.
struct Computed{T, N} <: DotOp{T}
    values::Union{Array{T, N}, Thrown}
    dims::Dims{N}
    slopes::Vector{Union{Nothing, Array, Thrown}}
    again::Replay
end

outcome(x::Union{Array, Broadcasted}) = x
outcome(x::Thrown) = throw(x)

# The error keeps the backtrace of its first throw.
fail(request::Handle, x::Thrown, ::Vector, ::Callback) = fail(
    request,
    x.exception,
    x.backtrace,
)

function forward(op::Computed, in_data, (y,))
    eltype(y) <: Tracked || return copyto!(y, outcome(op.values))
    return replay(
        tree -> forward(
            Mapped{eltype(y), ndims(y)}(tree, op.dims, op.again.world),
            in_data,
            (y,),
        ),
        op.again,
    )
end

slopes_by(op::Computed, index::Int, _, ::AbstractArray) = outcome(op.slopes[index])

function attempt(@nospecialize(f))
    try
        return f()
    catch e
        e isa InterruptException && rethrow()
        return e isa Thrown ? e : Thrown(e, catch_backtrace(), nothing)
    end
end

# Waits for `x`, and says whether it has values. A failure stays unseen.
has_values(x::AnyNDArray) = with_ticket(
    ticket -> (@native is_good(ticket)::Bool),
    () -> @native start_wait(x)::Handle
)

# Computes `bc`, and copies it to the device of `like`. If its type `T` is known, whatever goes wrong
# belongs to the result.
Base.@nospecializeinfer function compute_now(
    @nospecialize(bc),
    @nospecialize(T),
    @nospecialize(dims),
    @nospecialize(like),
)
    tree, inputs = with_placeholders(bc)
    is_element(T) && !all(has_values, inputs) && return queue_mapped(bc, T, dims)
    plain = Any[invokelatest(read_values, x; constant = true) for x in inputs]
    followed = findall(x -> eltype(x) <: AbstractFloat && is_tracked(x), inputs)
    is_element(T) && !(T <: AbstractFloat) && empty!(followed)

    # The slopes need a run of their own, which must find the state as it is now and leave it alone.
    writes = !isempty(followed) && state_use(bc) == WRITES_STATE
    saved = writes ? attempt(() -> copy_state(tree)) : tree
    again = Replay(saved, writes, copy(Random.default_rng()), get_world_counter())
    compute = () -> invokelatest(
        host_values,
        T,
        dims,
        fill_placeholders(tree, plain, dims),
        bc,
    )
    values = is_element(T) && !isempty(inputs) ? attempt(compute) : compute()
    if values isa Array && (isempty(followed) || !(eltype(values) <: AbstractFloat))
        return invokelatest(NDArray, values; device = device(like))
    end
    slopes = Union{Nothing, Array, Thrown}[nothing for _ in inputs]
    for index in followed
        slopes[index] = values isa Thrown ?
            values :
            attempt(
                () -> replay(tree -> replayed_slopes(tree, index, plain, values), again),
            )
    end
    S = values isa Array ? eltype(values) : T
    return invokelatest(
        invokelatest(Computed{S, length(dims)}, values, dims, slopes, again),
        inputs...,
    )
end

function host_values(T::Type, dims::Dims, filled::Broadcasted, @nospecialize(bc))
    values = copyto!(Array{is_element(T) ? T : Any}(undef, dims), filled)
    S = is_element(T) ?
        T :
        isempty(values) ? Float32 : mapreduce(typeof, promote_type, values)
    is_element(S) || refuse_broadcast(bc, "gives $S, which an NDArray cannot hold")
    return convert(Array{S}, values)
end

# The values of type `T` that can be reached from `x`.
function reachable(::Type{T}, @nospecialize(x)) where {T}
    is_wanted(@nospecialize(S)) = S <: T || !(S <: Union{Opaque, AnyNDArray, PlainReal})
    return search_fields(T, x, y -> (@nospecialize; wanted_fields(is_wanted, y)))
end

# A deep copy that shares what is no plain data, such as channels, streams and `NDArray`s.
function copy_state(@nospecialize(tree))
    shared = reachable(Union{Opaque, AnyNDArray}, tree)
    return deepcopy_internal(tree, IdDict{Any, Any}(x => x for x in shared))
end

function replayed_slopes(
    @nospecialize(tree),
    index::Int,
    inputs::Vector{Any},
    @nospecialize(y),
)
    slopes = dual_slopes(tree, index, inputs, y, get_world_counter())
    if !isempty(reachable(Dual, tree))
        message = "$(described(tree.f)) keeps values of an array that is being differentiated. The " *
            "gradient follows only what it returns, and takes those for constants."
        @warn message maxlog = 1 _id = Symbol(:keeps_, objectid(typeof(tree.f)))
    end
    return slopes
end
