# One array is one parameter, in however many places of a container it stands.

# A name, an array, and what arrives for that array.
struct NamedPair
    name::Symbol
    value::NDArray
    grad::AbstractArray
end

# The places that hold the same elements, such as `w`, `w` and `w'`. The first stands for them all.
struct Tie
    names::Vector{Symbol}
    footprints::Dict{Symbol, Handle}
end

owner(tie::Tie) = first(tie.names)

# `x`, which is arranged like the array at the place `from`, arranged like that at `to`.
function rearranged(@nospecialize(x::NDArray), tie::Tie, from::Symbol, to::Symbol)
    return @queue rearrange(x, tie.footprints[from], tie.footprints[to])::NDArray
end

struct Sharing
    ties::Vector{Tie}
    # Places that share some of their elements, but not all.
    overlaps::Vector{NTuple{2, Symbol}}
end

Sharing() = Sharing(Tie[], NTuple{2, Symbol}[])

overlaps(arrays::Vector) = @native overlaps(arrays)::Vector{Any}

# Names are sorted, so that the order of a dictionary has no say in a tie's owner or in its sums.
function Sharing(arrays::Dict{Symbol, NDArray})
    names, sharing = sort!(collect(keys(arrays))), Sharing()
    ties = Dict{Symbol, Tie}()
    for (i, j, is_tie) in overlaps(Any[arrays[name] for name in names])
        if !is_tie
            push!(sharing.overlaps, (names[i], names[j]))
            continue
        end
        tie = get(ties, names[i]) do
            return last(push!(sharing.ties, Tie(Symbol[], Dict{Symbol, Handle}())))
        end
        for name in (names[i], names[j])
            haskey(ties, name) && continue
            ties[name] = tie
            push!(tie.names, name)
            tie.footprints[name] = @native footprint(arrays[name])::Handle
        end
    end
    return sharing
end

# Forgets what `sharing` knew of the places `names`, and takes what `new` knows.
function replace_places!(sharing::Sharing, names::Vector{Symbol}, new::Sharing)
    filter!(tie -> length(setdiff!(tie.names, names)) > 1, sharing.ties)
    filter!(pair -> isdisjoint(pair, names), sharing.overlaps)
    append!(sharing.ties, new.ties)
    append!(sharing.overlaps, new.overlaps)
    return sharing
end

# Refuses a step for overlapping places, if `quantifier` (`all` or `any`) of the two take it.
function refuse_overlaps(quantifier, call::Symbol, sharing::Sharing, names::Vector{Symbol})
    for (a, b) in sharing.overlaps
        quantifier(in(names), (a, b)) || continue
        throw(ArgumentError(
            "$call: $a and $b share only some of their elements; keep the whole array in the " *
                "container, and take the views where they are used",
        ))
    end
    return nothing
end

# The sum of `arrays`, with the element type and device of `like`. It may share the first's storage.
function total(@nospecialize(like::NDArray), arrays::Vector{Any})
    return @queue total(like, arrays[1], arrays[2:end])::NDArray
end

# Replaces the pairs of each tie with one for its owner, whose array is `value_of(name)`.
function merge_tied!(@nospecialize(value_of), pairs::Vector{NamedPair}, ties::Vector{Tie})
    for tie in ties
        positions = findall(pair -> pair.name in tie.names, pairs)
        isempty(positions) && continue
        members, name = sort!(pairs[positions]; by = pair -> pair.name), owner(tie)
        grads = Any[rearranged(pair.grad, tie, pair.name, name) for pair in members]
        value = value_of(name)
        pairs[positions[1]] = NamedPair(name, value, total(value, grads))
        deleteat!(pairs, positions[2:end])
    end
    return pairs
end

# For those of `arrays` that are views of one storage, the same views of `remade(storage)`.
function shared_twins(
    @nospecialize(remade),
    arrays::Vector{NDArray},
    context::AbstractString,
)
    groups, twins = Dict{Any, Base.IdSet{Any}}(), IdDict{Any, Any}()
    foreach(x -> push!(get!(Base.IdSet{Any}, groups, copy_key(x)), x), arrays)
    for group in values(groups)
        length(group) > 1 || continue
        wholes = filter!(!isnothing, Any[@native as_whole(x) for x in group])
        if !isempty(wholes)
            storage = remade(wholes[1][1])
            foreach(x -> twins[x] = @queue(deep_copy(x, storage)::NDArray), group)
        elseif !isempty(overlaps(collect(Any, group)))
            throw(ArgumentError(
                "$context: two views of one array overlap, and would come apart; keep the whole " *
                    "array in the container too, or take the views where they are used",
            ))
        end
    end
    return twins
end
