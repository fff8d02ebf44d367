# Optimisers. Rust takes the step; here are its settings, and its state by parameter name.

abstract type Optimiser end

is_whole(::Optimiser) = true

"""
    SGD(; lr = 0.01, momentum = 0, weight_decay = 0, state = nothing)

Stochastic gradient descent for [`update!`](@ref), as PyTorch's `SGD`: `weight_decay` times a
parameter is added to its gradient. The settings are fields, and may be changed between steps.

The field `state` is a `Dict{Symbol,NDArray}`, and the keyword `state` starts from a copy of one.
[`save_arrays`](@ref) and [`load_arrays`](@ref) save and restore an optimiser beside its parameters.

```julia
w = NDArray([1.0, 2.0])
update!(SGD(; lr = 0.1, momentum = 0.9), w, NDArray([1.0, 1.0]))
```
"""
mutable struct SGD <: Optimiser
    lr::Float64
    momentum::Float64
    weight_decay::Float64
    const state::Dict{Symbol, NDArray}

    function SGD(;
        lr::Real = 0.01,
        momentum::Real = 0,
        weight_decay::Real = 0,
        state = nothing,
    )
        return start_optimiser!(
            new(lr, momentum, weight_decay, Dict{Symbol, NDArray}()),
            state,
        )
    end
end

"""
    Adam(; lr = 0.001, betas = (0.9, 0.999), eps = 1e-8, weight_decay = 0, state = nothing)

Adam for [`update!`](@ref), with decoupled weight decay, as PyTorch's `AdamW`. The settings are fields,
and may be changed between steps. `state` is as for [`SGD`](@ref).

```julia
w, optimiser = NDArray([1.0, 2.0]), Adam(; lr = 0.1)
update!(optimiser, w, NDArray([1.0, 1.0]))
resumed = Adam(; lr = 0.1, state = optimiser.state)
```
"""
mutable struct Adam <: Optimiser
    lr::Float64
    betas::NTuple{2, Float64}
    eps::Float64
    weight_decay::Float64
    const state::Dict{Symbol, NDArray}

    function Adam(;
        lr::Real = 0.001,
        betas::Tuple{Real, Real} = (0.9, 0.999),
        eps::Real = 1.0e-8,
        weight_decay::Real = 0,
        state = nothing,
    )
        return start_optimiser!(
            new(lr, betas, eps, weight_decay, Dict{Symbol, NDArray}()),
            state,
        )
    end
end

# The name by which Rust knows an optimiser, and its settings.
rule(o::SGD) = (:sgd, (o.lr, o.momentum, o.weight_decay))
rule(o::Adam) = (:adam, (o.lr, o.betas, o.eps, o.weight_decay))

# What comes before a parameter's name in the keys of its state. Saved files depend on these.
state_prefixes(::Type{SGD}) = ["sgd.velocity:"]
state_prefixes(::Type{Adam}) = ["adam.mean:", "adam.square:", "adam.steps:"]

# Those that a step uses. Any other state is kept, since the settings may change back.
state_prefixes(o::Optimiser) = o isa SGD && iszero(o.momentum) ?
    String[] :
    state_prefixes(typeof(o))

is_state_of(o::Optimiser, @nospecialize(key)) = any(
    startswith(string(key), prefix)
    for prefix in state_prefixes(typeof(o))
)

function start_optimiser!(optimiser::Optimiser, @nospecialize(state))
    @native check_optimiser(rule(optimiser))::Nothing
    (state === nothing || isempty(state)) && return optimiser
    for (key, x) in entries(state)
        is_state_of(optimiser, key) && (optimiser.state[Symbol(key)] = NDArray(x))
    end
    if isempty(optimiser.state) && !isempty(state_prefixes(optimiser))
        name = nameof(typeof(optimiser))
        throw(ArgumentError(
            "$name: `state` holds no state of $name; save `optimiser.state`",
        ))
    end
    return optimiser
end

# The keywords that make an optimiser like this one, but for its state.
settings(optimiser::Optimiser) = Pair{Symbol, Any}[
    name => getfield(optimiser, name)
    for name in fieldnames(typeof(optimiser))
    if name !== :state
]

function Base.show(io::IO, optimiser::Optimiser)
    shown = join(("$name = $value" for (name, value) in settings(optimiser)), ", ")
    return print(io, nameof(typeof(optimiser)), '(', shown, ')')
end

"""
    update!(optimiser, params, grads)

Queue one step of [`SGD`](@ref) or [`Adam`](@ref), in place, and return `params`. That is an `NDArray`
or a struct or other container of them, as for [`gradient`](@ref), and `grads` has the same form. A
parameter whose gradient is missing or `nothing` is skipped. State is kept under each parameter's key
in `params`, so give each container its own optimiser. An array that stands in several places, also as
a transposed or reshaped view, takes one step with the sum of their gradients.

If any gradient has failed, nothing changes, and the parameters report that failure until
[`recover!`](@ref)`(params)`.

```julia
params, optimiser = (; w = NDArray([1.0, 2.0])), SGD(; lr = 0.1)
(grads,) = gradient(p -> sum(p.w .* p.w), params)
update!(optimiser, params, grads)
```
"""
function update!(optimiser::Optimiser, @nospecialize(params), @nospecialize(grads))
    pairs = pair_gradients(params, grads)
    arrays = array_leaves(params)
    one_step(arrays..., (pair.grad for pair in pairs)...) do
        # The step itself refuses a gradient of the wrong size.
        if !isempty(overlaps(arrays)) && all(p -> size(p.grad) == size(p.value), pairs)
            merge_places!(optimiser, pairs, params)
        end
        return take_step!(optimiser, pairs)
    end
    return params
end

function merge_places!(
    optimiser::Optimiser,
    pairs::Vector{NamedPair},
    @nospecialize(params),
)
    leaves = filter!(leaf -> unwrapped(leaf.second) isa NDArray, named_leaves(params))
    check_names(first.(leaves))
    arrays = Dict{Symbol, NDArray}(name => unwrapped(x) for (name, x) in leaves)
    sharing = Sharing(arrays)
    # Such steps add up, so elements may take them one after another.
    is_linear = optimiser isa SGD && iszero(optimiser.weight_decay)
    is_linear ||
        refuse_overlaps(all, :update!, sharing, Symbol[pair.name for pair in pairs])
    merge_tied!(name -> arrays[name], pairs, sharing.ties)
    return merge_state!(optimiser, sharing.ties)
end

# Guards the dictionaries of state. Nothing waits under it, since callbacks take steps too.
const STATE_LOCK = ReentrantLock()

# Moves state that is kept under any name of a tie to its owner. A file may have some under each: the
# moments of the parts of a gradient then add up to those of the whole, or for a square nearly so.
function merge_state!(optimiser::Optimiser, ties::Vector{Tie})
    state = optimiser.state
    for tie in ties, prefix in state_prefixes(typeof(optimiser))
        known = @lock STATE_LOCK Pair{Symbol, NDArray}[
            name => state[Symbol(prefix, name)]
            for name in tie.names
            if haskey(state, Symbol(prefix, name))
        ]
        all(item -> item.first === owner(tie), known) && continue
        merged = if eltype(known[1].second) <: Integer
            reduce((a, b) -> a .= max.(a, b), Any[x for (_, x) in known])
        else
            parts = Any[rearranged(x, tie, name, owner(tie)) for (name, x) in known]
            total(parts[1], parts)
        end
        @lock STATE_LOCK begin
            foreach(name -> delete!(state, Symbol(prefix, name)), tie.names)
            state[Symbol(prefix, owner(tie))] = merged
        end
    end
    return nothing
end

function pair_gradients(@nospecialize(params), @nospecialize(grads))
    found = NamedPair[]
    walk(params, Pair{Symbol, Any}(ROOT_NAME, grads), enter_gradient) do x, note, in_struct
        @nospecialize
        param, (name, grad) = unwrapped(x), note::Pair{Symbol, Any}
        # A gradient that is a struct repeats itself wherever the parameters do.
        (grad === nothing || x isa Repeat && is_struct(grad)) && return false
        if param isa NDArray && grad isa NDArray
            push!(found, NamedPair(name, param, grad))
            return false
        elseif is_container(param) && is_container(grad) && fit_together(param, grad)
            # A collection may be a selection of the parameters, but a struct has them all.
            (in_struct || !has_items(param)) && refuse_strays(name, param, grad)
            return true
        end
        param isa NDArray && is_array(grad) || mismatched_gradient(name, param, grad)
        push!(found, NamedPair(name, param, as_ndarray(eltype(grad), grad, param)))
        return false
    end
    return found
end

# The name and the gradient of a container's item. One that has no gradient needs no name.
function enter_gradient((name, grads)::Pair{Symbol, Any}, @nospecialize(key))
    grad = entry(grads, key)
    grad === missing && return Pair{Symbol, Any}(name, nothing)
    return Pair{Symbol, Any}(child_name(name, key), grad)
end

function fit_together(@nospecialize(params), @nospecialize(grads))
    items = entries(params)
    (isempty(items) || has_items(grads) && isempty(grads)) && return true
    return any(item -> entry(grads, item.first) !== missing, items)
end

function refuse_strays(name::Symbol, @nospecialize(params), @nospecialize(grads))
    for (key, grad) in entries(grads)
        grad === nothing ||
            entry(params, key) !== missing ||
            throw(ArgumentError(
                "update!: there is a gradient for $(child_name(name, key)), but the model has no " *
                    "such part; pass the gradient that was taken by this model",
            ))
    end
    return nothing
end

@noinline function mismatched_gradient(
    name::Symbol,
    @nospecialize(param),
    @nospecialize(grad),
)
    place = name === ROOT_NAME ? "`params`" : "parameter $name"
    if param isa Repeat
        throw(ArgumentError(
            "update!: $place is a mutable object that already has a gradient at an earlier place; " *
                "give it `nothing` here",
        ))
    elseif !(param isa NDArray || is_container(param))
        throw(ArgumentError(
            "update!: $place is a $(typeof(param)), but must be an NDArray",
        ))
    end
    throw(ArgumentError(
        "update!: $place is a $(typeof(param)), but its gradient is a $(typeof(grad)) of " *
            "another form or with other keys; pass the item of the tuple that `gradient` returns",
    ))
end

function check_names(names)
    allunique(names) && return nothing
    throw(ArgumentError("update!: two parameters have keys that print alike; rename one"))
end

function take_step!(optimiser::Optimiser, pairs::Vector{NamedPair})
    prefixes, state = Symbol.(state_prefixes(optimiser)), optimiser.state
    isempty(prefixes) || check_names(pair.name for pair in pairs)
    parameters = Any[]
    @lock STATE_LOCK for (; name, value, grad) in pairs
        known = Any[get(state, prefixed(prefix, name), nothing) for prefix in prefixes]
        push!(parameters, Any[name, value, grad, filter!(!isnothing, known)])
    end
    new_states = @queue update(rule(optimiser), parameters)::Vector{Any}
    @lock STATE_LOCK for (position, arrays) in new_states
        for (prefix, array) in zip(prefixes, arrays::Vector{Any})
            state[Symbol(prefix, pairs[position].name)] = array
        end
    end
    return nothing
end
