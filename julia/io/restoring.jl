# Reading a file of arrays back into the form of the container that was saved.

"""
    load_arrays(path, like)

Read what [`save_arrays`](@ref) wrote into a new container of the form of `like`, which is not changed.
Each `NDArray` has the size, element type and device of the one in `like`. An optimiser has the
settings of the one in `like`, and the file's state. Arrays under keys that `like` lacks are ignored.

```julia
fresh() = (layers = [(; w = NativeOps.zeros(2))], optimiser = Adam(), epoch = 0)
path = tempname()
save_arrays(path, (; fresh()..., epoch = 3))
(; layers, optimiser, epoch) = load_arrays(path, fresh())
epoch    # 3
```
"""
function load_arrays(path::AbstractString, @nospecialize(like))
    saved = Dict{Symbol, Any}(named_leaves(load_arrays(path)))
    # A lone array is saved as a list of one.
    form = is_lone_array(like) ? (like,) : like
    check_has_room(form, list_lengths(keys(saved)), path)
    leaves = named_leaves(form)
    firsts, items = first_places(leaves, path), Any[]
    for (index, (name, leaf)) in enumerate(leaves)
        item = restored(leaf, name, saved, path)
        if firsts[index] != index
            other = leaves[firsts[index]].first
            if !isequal(Array(saved[name]), Array(saved[other]))
                problem = "$other and $name differ, but are one array in the container"
                throw(ArgumentError("$path: $problem"))
            end
            item = items[firsts[index]]
        end
        push!(items, item)
    end
    return map_leaves(_ -> popfirst!(items), like)
end

# For each place that has arrays at or under it, the highest index that follows it, or 0.
function list_lengths(names)
    lengths = Dict{Symbol, Int}()
    for name in names
        text = String(name)
        get!(lengths, name, 0)
        get!(lengths, ROOT_NAME, 0)
        for step in eachmatch(r"\[(\d{1,9})\]|[.\[]", text)
            place = Symbol(text[1:prevind(text, step.offset)])
            index = step[1] === nothing ? 0 : parse(Int, step[1])
            lengths[place] = max(get(lengths, place, 0), index)
        end
    end
    return lengths
end

# Refuses a `like` that has the place of some saved arrays, and yet would leave them out.
function check_has_room(
    @nospecialize(like),
    lengths::Dict{Symbol, Int},
    path::AbstractString,
)
    return walk(like, ROOT_NAME, child_name) do x, name
        @nospecialize
        haskey(lengths, name) || return false
        has_room = if is_container(x)
            !isempty(x) && !(x isa Union{Tuple, Array} && lengths[name] > length(x))
        else
            x isa Optimiser || is_saved(name, x)
        end
        has_room && return is_container(x)
        place = name === ROOT_NAME ? "" : " under $name"
        throw(ArgumentError(
            "$path: it has arrays$place for which the $(summary(x)) has no place; pass a " *
                "container of the form that was saved, or none to get a dictionary",
        ))
    end
end

# For each leaf, the first that is the same array, so that a tied weight stays tied.
function first_places(leaves::Vector{Pair{Symbol, Any}}, path::AbstractString)
    places, owners = IdDict{Any, Int}(), Dict{Tuple{UInt}, Int}()
    return map(enumerate(leaves)) do (index, (name, leaf))
        array = unwrapped(leaf)
        is_array(array) && ismutable(array) || return index
        first = get!(places, leaf, index)
        owner = array isa NDArray ? get!(owners, dataids(array), first) : first
        owner == first && return first
        throw(ArgumentError(
            "$path: $(leaves[owner].first) and $name are views of one array, and would come " *
                "back apart; keep it once in the container, and take the view where it is used",
        ))
    end
end

function restored(
    @nospecialize(like),
    name::Symbol,
    saved::Dict{Symbol, Any},
    path::AbstractString,
)
    is_saved(name, like) || return like
    x = get(saved, name, nothing)
    if x === nothing
        known = abridged(sort!(collect(keys(saved))), 12)
        throw(ArgumentError("$path: there is no array named $name; it has $known"))
    elseif size(x) != size(like)
        throw(DimensionMismatch(
            "$path: $name has size $(size(x)), but must have $(size(like))",
        ))
    end
    try
        return in_form_of(like, converted(eltype(like), x))
    catch e
        e isa InexactError || rethrow()
        throw(ArgumentError("$path: $name has a value that is no $(eltype(like))"))
    end
end

# A float may be rounded, but must not become infinite. An integer must stay as it is.
function fitted(::Type{T}, value::Number) where {T}
    result = convert(T, value)
    fits = value isa Integer ? result == value : isfinite(result) == isfinite(value)
    return fits ? result : throw(InexactError(:convert, T, value))
end

function converted(::Type{T}, @nospecialize(x::AnyNDArray)) where {T}
    eltype(x) === T && return x
    values = Array(x)
    return map!(value -> fitted(T, value), similar(values, T), values)
end

function in_form_of(@nospecialize(like), @nospecialize(x::AbstractArray))
    like isa Number && return x[]
    like isa Union{Array, BitArray} && return convert(typeof(like), Array(x))
    like isa Row && return Row(in_form_of(like.matrix, x))
    if like isa NDArray
        x isa NDArray && device(like) == cpu() && return x
        result = NDArray(x; device = device(like))
        wait(result)
        return result
    end
    kind = storage(like)
    kind === :dense && return x isa SparseNDArray ? x : Array(x)
    x isa SparseNDArray && storage(x) === kind && return x
    return SparseNDArray(Array(x); storage = kind)
end

function restored(
    like::Optimiser,
    name::Symbol,
    saved::Dict{Symbol, Any},
    path::AbstractString,
)
    prefix = name === ROOT_NAME ? "" : "$name."
    state = Dict{Symbol, Any}(
        Symbol(chopprefix(String(key), prefix)) => x
        for (key, x) in saved
        if startswith(String(key), prefix)
    )
    if !any(key -> key === NO_STATE || is_state_of(like, key), keys(state))
        place = name === ROOT_NAME ? "" : " under $name"
        throw(ArgumentError("$path: there is no state of $like$place"))
    end
    return typeof(like)(;
        settings(like)...,
        state = haskey(state, NO_STATE) ? nothing : state,
    )
end
