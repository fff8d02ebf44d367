# The tangents of leaves that are inside a dictionary or a mutable struct.
#
# Zygote keeps the gradient of such an object in a table of its own, and loses a tangent that goes round
# that table. So the caller differentiates the look-up of those leaves, and is handed their tangents there.

is_shared(@nospecialize(x)) = x isa AbstractDict || ismutable(x) && !(x isa Array)

# The `paths` that lead through such an object, by the path of the outermost one.
function by_holder(@nospecialize(x), paths::Vector{Tuple})
    groups = Dict{Tuple, Vector{Tuple}}()
    for path in paths
        depth = findfirst(n -> is_shared(part_at(x, path[1:(n - 1)])), eachindex(path))
        depth === nothing || push!(get!(groups, path[1:(depth - 1)], Tuple[]), path)
    end
    return groups
end

# Zygote returns the gradient of a dictionary's fields as it is. That of `object` is then the table's own
# entry, which Zygote knows not to add to itself, and no copy of the sum so far.
struct Held <: AbstractDict{Union{}, Union{}}
    object::Any
end

# `part_at`, in code that the caller can differentiate.
look_up(x, ::Tuple{}) = x
look_up(x, path::Tuple) = look_up(item_of(x, first(path)), Base.tail(path))
item_of(x::Union{AbstractDict, Array, Tuple}, key) = x[key]
item_of(x::Held, key) = getfield(x, key)
item_of(x, key) = getfield(x, key)

# Its rule gives `leaf` the tangent that `table` has for `path` by then.
hand_over(leaf, table::Dict{Tuple, Any}, path::Tuple) = 0.0

function ChainRulesCore.rrule(
    ::typeof(hand_over),
    leaf,
    table::Dict{Tuple, Any},
    path::Tuple,
)
    return 0.0, _ -> (NoTangent(), table[path], NoTangent(), NoTangent())
end

# A function that does what `structural` does for `x`, given a tangent for each of `paths`.
assembler(::RuleConfig, @nospecialize(x), ::Vector{Tuple}) = Base.Fix1(structural, x)
assembler(::Config, @nospecialize(x), ::Vector{Tuple}) = Base.Fix1(structural, x)

function assembler(
    config::RuleConfig{>:HasReverseMode},
    @nospecialize(x),
    paths::Vector{Tuple},
)
    table = Dict{Tuple, Any}()
    holders = map(collect(by_holder(x, paths))) do (place, inside)
        ways = [
            Pair{Tuple, Tuple}(path, (:object, path[(length(place) + 1):end]...))
            for path in inside
        ]
        visit(held) = sum(map(
            way -> hand_over(look_up(held, way.second), table, way.first),
            ways,
        ))
        return place, inside, rrule_via_ad(config, visit, Held(part_at(x, place)))[2]
    end
    function assemble(tangents::Dict{Tuple, Any})
        merge!(table, tangents)
        own = copy(tangents)
        for (place, inside, pull) in holders
            foreach(path -> delete!(own, path), inside)
            own[place] = tangent_at(pull(1.0)[2], (:object,))
        end
        return structural(x, own)
    end
    return assemble
end

# A user's rule for an operator takes no configuration, so this one builds on the rule without.
function ChainRulesCore.rrule(config::RuleConfig, op::NativeOp, inputs...; options...)
    found, paths = rrule(op, inputs...; options...), leaf_paths(op)
    (found === nothing || isempty(by_holder(op, paths))) && return found
    (y, pull), assemble = found, assembler(config, op, paths)
    function operator_pullback(dy)
        dop, dinputs... = pull(dy)
        dop isa AbstractZero && return (dop, dinputs...)
        tangents = Dict{Tuple, Any}(path => @thunk(tangent_at(dop, path)) for path in paths)
        return (assemble(tangents), dinputs...)
    end
    return y, operator_pullback
end
