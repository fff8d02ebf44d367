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
    lengths = list_lengths(keys(saved))
    # The file says whether a struct without arrays was saved: its optimiser may have had a state.
    function is_entered(@nospecialize(x), name::Symbol, in_struct::Bool)
        is_struct(x) &&
            !is_array(x) &&
            haskey(lengths, name) &&
            !haskey(saved, name) &&
            return true
        return is_saved_in_parts(x, in_struct)
    end
    check_has_room(is_entered, form, lengths, path)
    leaves = placed_leaves(is_entered, form)
    items = Any[
        leaf isa Optimiser || is_saved(name, leaf, in_struct) ?
            restored(leaf, name, saved, path) :
            leaf
        for (name, leaf, in_struct) in leaves
    ]
    tie_like!(items, leaves, saved, path)
    form === like || return items[1]
    return rebuild(like, ROOT_NAME, child_name) do x, name, in_struct
        @nospecialize
        return is_entered(x, name, in_struct) ? Enter() : popfirst!(items)
    end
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
    is_entered,
    @nospecialize(like),
    lengths::Dict{Symbol, Int},
    path::AbstractString,
)
    return walk(like, ROOT_NAME, child_name) do x, name, in_struct
        @nospecialize
        haskey(lengths, name) && !(x isa Repeat) || return false
        has_parts = is_entered(x, name, in_struct)
        has_room = if is_collection(x)
            !isempty(x) && !(x isa Union{Tuple, Array} && lengths[name] > length(x))
        else
            has_parts || x isa Optimiser || is_saved(name, x, in_struct)
        end
        has_room && return has_parts
        place = name === ROOT_NAME ? "" : " under $name"
        throw(ArgumentError(
            "$path: it has arrays$place for which the $(summary(x)) has no place; pass a " *
                "container of the form that was saved, or none to get a dictionary",
        ))
    end
end

# Makes the `items` share their elements as the `leaves` do, so that a tied weight stays tied.
function tie_like!(
    items::Vector{Any},
    leaves::Vector{Tuple{Symbol, Any, Bool}},
    saved::Dict{Symbol, Any},
    path::AbstractString,
)
    differ(a, b) = throw(ArgumentError(
        "$path: $a and $b differ, but are one array in the container",
    ))
    arrays = Any[unwrapped(leaf) for (_, leaf) in leaves]
    twins = shared_twins(NDArray[x for x in arrays if x isa NDArray], path) do storage
        return filled(eltype(storage), size(storage), device(storage), 0.0)
    end
    firsts = IdDict{Any, Int}()
    for (index, ((name, leaf), x)) in enumerate(zip(leaves, arrays))
        is_array(x) && ismutable(x) && items[index] !== leaf || continue
        first = get!(firsts, x, index)
        other = leaves[first][1]
        first == index ||
            isequal(Array(saved[name]), Array(saved[other])) ||
            differ(other, name)
        items[index] = wrapped_like(leaf, unwrapped(items[first]))
    end
    views = [index for (index, x) in enumerate(arrays) if haskey(twins, x)]
    foreach(index -> copyto!(twins[arrays[index]], unwrapped(items[index])), views)
    for index in views
        (name, leaf), twin = leaves[index], twins[arrays[index]]
        isequal(Array(twin), Array(items[index])) || differ(name, "another view of it")
        items[index] = wrapped_like(leaf, twin)
    end
    return items
end

function restored(
    @nospecialize(like),
    name::Symbol,
    saved::Dict{Symbol, Any},
    path::AbstractString,
)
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
