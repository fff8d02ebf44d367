# Arrays shared between workers: in one process, or across the ranks of an MPI job.

const StoreKey = Union{Integer, AbstractString, Symbol}

struct StoredValue
    # What an updater is told: the key as `init!` got it, or the name of an array in a container.
    key::Any
    value::NDArray
end

"""
    KVStore(:local)
    KVStore(:mpi)

A store of arrays under integer, string or symbol keys. Workers [`push!`](@ref) gradients to it and
[`pull!`](@ref) values from it. Its calls are queued, and take effect in order.

`:mpi` shares it between the processes that `mpirun -n N` started, using MPICH or Open MPI. All ranks
must then make the same `init!` and `push!` calls, in the same order.

```julia
kv = KVStore(:local)
init!(kv, :w, NDArray([0.0, 0.0]))
push!(kv, :w, [NDArray([1.0, 2.0]), NDArray([3.0, 4.0])])
pull!(kv, :w, NDArray([0.0, 0.0]))    # [4.0, 6.0]
```
"""
mutable struct KVStore
    const kind::Symbol
    const rank::Int
    const nranks::Int
    const stored::Dict{Symbol, StoredValue}
    # The keys for which `init!` got one array. Each has a value of its own, so that a push can be
    # stored, and an updater's result is copied to them all.
    const sharing::Sharing
    # Every call on the store reserves this empty array, and every call of an updater borrows it,
    # which puts them in order.
    const turn::NDArray{UInt8, 1}
    updater::Any

    function KVStore(kind::Symbol = :local)
        if !(kind in (:local, :mpi))
            throw(ArgumentError("there is no KVStore($(repr(kind))); use :local or :mpi"))
        end
        rank, nranks = kind === :mpi ? join_mpi() : (0, 1)
        return new(
            kind,
            rank,
            nranks,
            Dict{Symbol, StoredValue}(),
            Sharing(),
            NDArray(UInt8[]),
            nothing,
        )
    end
end

is_whole(::KVStore) = true

const HAS_JOINED_MPI = Threads.Atomic{Bool}(false)

function join_mpi()
    # Julia's collector stops threads with SIGSEGV, which UCX would otherwise take for a crash.
    get!(ENV, "UCX_ERROR_SIGNALS", "SIGILL,SIGBUS,SIGFPE")
    rank, nranks = @native mpi_join()::Vector{Any}
    Threads.atomic_xchg!(HAS_JOINED_MPI, true) || atexit(leave_mpi)
    return rank::Int, nranks::Int
end

# What the other ranks are told of a callback's exception. Printing it must not keep the callback
# from finishing.
function text_for_other_ranks(@nospecialize(exception))
    HAS_JOINED_MPI[] || return nothing
    try
        return filter(isvalid, first(invokelatest(sprint, showerror, exception), 2000))
    catch
        return nothing
    end
end

# A rank that exits with an error does not finalise MPI, which makes `mpirun` end the job.
function leave_mpi(code::Integer)
    code == 0 && !in_callback() && wait(@native mpi_leave()::NDArray)
    return nothing
end

"""
    NativeOps.rank(kv::KVStore)

This process's number among those that share `kv`, counted from 0.

```julia
NativeOps.rank(KVStore(:local)) == 0
```
"""
rank(kv::KVStore) = kv.rank

"""
    NativeOps.nranks(kv::KVStore)

How many processes share `kv`.

```julia
NativeOps.nranks(KVStore(:local)) == 1
```
"""
nranks(kv::KVStore) = kv.nranks

function Base.show(io::IO, kv::KVStore)
    count = length(kv.stored)
    print(io, "KVStore(", repr(kv.kind), ") with ", count, count == 1 ? " key" : " keys")
    kv.kind === :mpi && print(io, ", rank ", kv.rank, " of ", kv.nranks)
    return nothing
end

function keyed(@nospecialize(key), @nospecialize(value))
    key isa StoreKey && return IdDict{Any, Any}(key => value)
    throw(ArgumentError(
        "a KVStore's keys are integers, strings or symbols, not $(repr(key))",
    ))
end

# A container, and not an array that could be taken for one.
is_group(@nospecialize(x)) = is_container(x) && !is_array(x)

# The name of a place in a container, and its key in a store.
function enter_key(@nospecialize(place), @nospecialize(key))
    name = child_name(place === nothing ? ROOT_NAME : place.first, key)
    return Pair{Symbol, Any}(name, place === nothing ? key : name)
end

# Calls `visit(name, key, x)` for each `x` that is not `nothing` or a constant in a struct, looking
# inside the containers among `items` unless `is_leaf(name)`.
function each_value(@nospecialize(visit), @nospecialize(is_leaf), @nospecialize(items))
    return walk(items, nothing, enter_key) do x, place, in_struct
        @nospecialize
        place === nothing && return true
        name, key = place::Pair{Symbol, Any}
        is_nested = in_struct ? has_leaves(x, true) : is_group(x)
        is_nested && !is_leaf(name) && return true
        is_value = in_struct ?
            is_nested || unwrapped(x) isa NDArray :
            !(x isa Union{Nothing, Repeat})
        is_value && visit(name, key, x)
        return false
    end
end

# Each key that `items` names, with the arrays given for it, all checked.
function checked_keys(kv::KVStore, call::Symbol, @nospecialize(items), Wanted::Type)
    found = Pair{Symbol, Vector{Any}}[]
    each_value(name -> haskey(kv.stored, name), items) do name, key, x
        if !haskey(kv.stored, name)
            shown = endswith(string(key), "[1]") ? Symbol(chop(string(key); tail = 3)) : key
            throw(ArgumentError(
                "$call: the KVStore has no key $(repr(shown)); init! it first",
            ))
        end
        arrays = is_group(x) ? Any[item.second for item in entries(x)] : Any[x]
        map!(unwrapped, arrays, arrays)
        if isempty(arrays) || !all(array -> array isa Wanted && is_array(array), arrays)
            wanted = "an $(nameof(Wanted)), or a vector of at least one"
            throw(ArgumentError("$call: key $(repr(key)) takes $wanted, not $(summary(x))"))
        end
        shape = size(kv.stored[name].value)
        for array in arrays
            size(array) == shape && continue
            problem = "key $(repr(key)) has size $shape, but got an array of size $(size(array))"
            throw(DimensionMismatch("$call: $problem"))
        end
        push!(found, name => arrays)
    end
    return found
end

# The sums of `arrays` over all ranks, or rank 0's arrays. It is not `@queue`, which may call twice.
function across_ranks(kv::KVStore, names::Vector{Symbol}, arrays::Vector{Any}; sum::Bool)
    kv.kind === :mpi || return arrays
    return @native mpi_share(sum, Any[zip(names, arrays)...])::Vector{Any}
end

"""
    init!(kv::KVStore, key, x)
    init!(kv::KVStore, params)

Store a copy of the array `x` under `key`, replacing any value there, or do so for each array of a
container. Over MPI, every rank gets the value of rank 0. Returns `kv`.

Keys that hold one `NDArray` in `params` are one parameter to an updater, as to [`update!`](@ref).

```julia
kv = init!(KVStore(:local), (w = NDArray([1.0, 2.0]), b = NDArray([0.0])))
```
"""
init!(kv::KVStore, @nospecialize(key), @nospecialize(x)) = init_keys!(kv, keyed(key, x))
init!(kv::KVStore, @nospecialize(params)) = init_keys!(kv, check_container(:init!, params))

function init_keys!(kv::KVStore, @nospecialize(items))
    names, keys, arrays = Symbol[], Any[], Any[]
    each_value(Returns(false), items) do name, key, x
        is_array(x) ||
            throw(ArgumentError(
                "init!: key $(repr(key)) takes an array, not $(summary(x))",
            ))
        push!(names, name)
        push!(keys, key)
        push!(arrays, unwrapped(x))
    end
    given = Dict{Symbol, NDArray}(
        name => x
        for (name, x) in zip(names, arrays)
        if x isa NDArray
    )
    one_step(kv.turn, arrays...) do
        shared = across_ranks(kv, names, Any[NDArray(x) for x in arrays]; sum = false)
        for (name, key, value) in zip(names, keys, shared)
            kv.stored[name] = StoredValue(key, value)
        end
        return replace_places!(kv.sharing, names, Sharing(given))
    end
    return kv
end

"""
    push!(kv::KVStore, key, x)
    push!(kv::KVStore, grads)

Queue an update of `key` with the array `x`, or with the sum of a vector of arrays. Over MPI the sum
is also over all ranks. It goes to the updater (see [`setupdater!`](@ref)), or is stored if there is
none. The second form pushes to each key of a container, and skips `nothing`. Returns `kv`.

```julia
kv = init!(KVStore(:local), :w, NDArray([0.0]))
push!(kv, (; w = NDArray([1.0])))
```
"""
Base.push!(kv::KVStore, @nospecialize(key), @nospecialize(x)) = push_keys!(
    kv,
    keyed(key, x),
)
Base.push!(kv::KVStore, @nospecialize(grads)) = push_keys!(
    kv,
    check_container(:push!, grads),
)

function push_keys!(kv::KVStore, @nospecialize(items))
    updater = kv.updater
    captured = updater isa Optimiser ? () : something(held_arrays(updater), ())
    one_step(kv.turn, array_leaves(items)..., captured...) do
        pairs = pushed_sums(kv, items)
        updater === nothing && return foreach(pair -> copyto!(pair.value, pair.grad), pairs)
        if any(is_tracked, captured) ||
                any(p -> is_tracked(p.value) || is_tracked(p.grad), pairs)
            throw(ArgumentError(
                "push!: a gradient cannot follow an array through an updater; use stop_gradient " *
                    "on what the store and its updater are given",
            ))
        end
        return run_updater!(kv, updater, pairs)
    end
    return kv
end

# Each stored value that `items` names, with the sum of what all workers push to it.
function pushed_sums(kv::KVStore, @nospecialize(items))
    names, sums = Symbol[], Any[]
    for (name, given) in checked_keys(kv, :push!, items, AbstractArray)
        value = kv.stored[name].value
        push!(names, name)
        push!(sums, total(value, Any[as_ndarray(eltype(x), x, value) for x in given]))
    end
    return NamedPair[
        NamedPair(name, kv.stored[name].value, incoming)
        for (name, incoming) in zip(names, across_ranks(kv, names, sums; sum = true))
    ]
end

function run_updater!(kv::KVStore, @nospecialize(updater), pairs::Vector{NamedPair})
    names, value_of = Symbol[pair.name for pair in pairs], name -> kv.stored[name].value
    refuse_overlaps(any, :push!, kv.sharing, names)
    ties = filter(tie -> !isdisjoint(tie.names, names), kv.sharing.ties)
    merge_tied!(value_of, pairs, ties)
    if updater isa Optimiser
        merge_state!(updater, ties)
        take_step!(updater, pairs)
    else
        for (; name, value, grad) in pairs
            Updater(updater, kv.stored[name].key, kv.turn)(grad, value)
        end
    end
    for tie in ties, name in tie.names[2:end]
        copyto!(value_of(name), rearranged(value_of(owner(tie)), tie, owner(tie), name))
    end
    return nothing
end

"""
    pull!(kv::KVStore, key, x)
    pull!(kv::KVStore, params)

Queue a copy of the value under `key` into the `NDArray` `x`, or into each of a vector of them, and
return `x`. The second form does so for each key of a container.

```julia
kv = init!(KVStore(:local), :w, NDArray([1.0, 2.0]))
params = pull!(kv, (; w = NDArray([0.0, 0.0])))
```
"""
pull!(kv::KVStore, @nospecialize(key), @nospecialize(x)) = (
    pull_keys!(kv, keyed(key, x));
    x
)
pull!(kv::KVStore, @nospecialize(params)) = (
    pull_keys!(kv, check_container(:pull!, params));
    params
)

function pull_keys!(kv::KVStore, @nospecialize(items))
    one_step(kv.turn, array_leaves(items)...) do
        for (name, targets) in checked_keys(kv, :pull!, items, NDArray), target in targets
            copyto!(target, kv.stored[name].value)
        end
    end
    return nothing
end

"""
    setupdater!(kv::KVStore, updater)
    setupdater!(f, kv::KVStore)

Choose what later pushes do with their sum. With an optimiser, each `push!` is one step. With
`nothing`, the sum is stored. Returns `kv`.

A function is called as `f(key, incoming, stored)` with two `NDArray`s, and changes `stored` in place.
Its calls run in order on the main thread, like an operator's callbacks, and may also write arrays
that it captures.

```julia
kv = init!(KVStore(:local), :w, NDArray([1.0, 2.0]))
setupdater!(kv, (key, incoming, stored) -> stored .-= 0.1 .* incoming)
push!(kv, :w, NDArray([1.0, 1.0]))
```
"""
function setupdater!(kv::KVStore, @nospecialize(updater))
    if !(updater isa Union{Nothing, Optimiser}) && isempty(methods(updater))
        advice = "pass an optimiser, a function of (key, incoming, stored), or nothing"
        throw(ArgumentError("setupdater!: a $(typeof(updater)) cannot be called; $advice"))
    end
    kv.updater = updater
    return kv
end

setupdater!(f::Function, kv::KVStore) = setupdater!(kv, f)

"""
    recover!(kv::KVStore)

Make the stored values readable again after a push of a failed array was skipped.

```julia
kv = init!(KVStore(:local), :w, NDArray([1.0]))
push!(kv, :w, FunctionOp(x -> error("bad batch"))(NDArray([2.0])))
try
    synchronize()
catch
    recover!(kv)
end
Array(pull!(kv, :w, NDArray([0.0])))    # [1.0]
```
"""
function recover!(kv::KVStore)
    recover!(one_step(() -> Any[stored.value for stored in values(kv.stored)], kv.turn))
    return kv
end

# One call of a function updater, as an operator whose only result is its auxiliary state.
struct Updater <: NativeOp
    f::Any
    key::Any
    turn::NDArray{UInt8, 1}
end

opname(op::Updater) = "updater of $(repr(op.key))"
owner_id(op::Updater) = objectid(op.turn)
is_updater(::Updater) = true
uses_ndarrays(::Updater) = true
differentiable(::Updater) = false
list_auxiliary_states(::Updater) = ("stored",)
list_outputs(::Updater) = ()

function forward(op::Updater, ctx, (incoming,), _)
    op.f(op.key, incoming, only(ctx.aux))
    return nothing
end
