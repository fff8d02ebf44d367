# Taking dot expressions apart, and asking inference about them.
#
# This code is compiled once, for all expressions. It reaches what depends on their types through
# `invokelatest`, since inferring that for abstract types takes seconds.

# Stands for an operator's input with this index.
struct Placeholder
    index::Int
end

Base.@nospecializeinfer function dot_call(
    @nospecialize(f),
    args::Vector{Any},
    @nospecialize(axes),
)
    return invokelatest(Broadcasted{Nothing}, f, (args...,), axes)
end

Base.@nospecializeinfer operands_of(@nospecialize(bc)) = Any[bc.args...]

# The expression with `replace(leaf)` for each of its leaves.
Base.@nospecializeinfer function map_operands(@nospecialize(replace), @nospecialize(x))
    x isa Broadcasted || return replace(x)
    args = operands_of(x)
    for index in eachindex(args)
        args[index] = map_operands(replace, args[index])
    end
    return dot_call(x.f, args, nothing)
end

# The expression with a placeholder for each `NDArray`, and those arrays.
Base.@nospecializeinfer function with_placeholders(@nospecialize(bc))
    inputs = Any[]
    return map_operands(x -> x isa NDArray ? Placeholder(length(push!(inputs, x))) : x, bc),
        inputs
end

# The expression of size `dims` with `inputs` in its placeholders.
Base.@nospecializeinfer function fill_placeholders(
    @nospecialize(tree),
    @nospecialize(inputs),
    @nospecialize(dims),
)
    tree = map_operands(x -> x isa Placeholder ? inputs[x.index] : x, tree)
    return dot_call(tree.f, operands_of(tree), invokelatest(map, Base.OneTo, dims))
end

Base.@nospecializeinfer function ndarrays_of(@nospecialize(x), found::Vector{Any} = Any[])
    x isa NDArray && push!(found, x)
    x isa Broadcasted && foreach(arg -> ndarrays_of(arg, found), operands_of(x))
    return found
end

Base.@nospecializeinfer function element_type_of(@nospecialize(x))
    return without_followed(invokelatest(promote_op, element_of, typeof(x)))
end

# The element type that inference gives `bc`. A union of those that arrays can hold is promoted.
@inline function inferred_element(bc::Broadcasted)
    T = without_followed(promote_op(element_of, typeof(bc)))
    return T isa Union && T <: Element ? promote_type(uniontypes(T)...) : T
end

# Inference cannot know that `w[i]` is a number, and not the array that it is under a gradient.
Base.@assume_effects :foldable function without_followed(@nospecialize(T))
    T isa Union || return T
    return Union{filter(S -> !(S <: NDArray{<:Any, 0} && eltype(S) <: T), uniontypes(T))...}
end

# For inference only: one element of a dot expression.
element_of(x) = inferencebarrier(nothing)::eltype(x)
element_of(x::RefValue) = x[]
element_of(bc::Broadcasted) = bc.f(map(element_of, bc.args)...)

# What has been worked out about types of expressions. An entry lasts until a method is defined.
struct WorldCache{V}
    entries::IdDict{Any, Tuple{UInt, V}}
    lock::ReentrantLock
end

WorldCache{V}() where {V} = WorldCache{V}(IdDict{Any, Tuple{UInt, V}}(), ReentrantLock())

# `work_out(arguments...)`, which must depend on nothing but `key` and the methods.
function cached(
    cache::WorldCache{V},
    @nospecialize(key),
    work_out::F,
    @nospecialize(arguments...),
) where {V, F}
    world = get_world_counter()
    known = @lock cache.lock get(cache.entries, key, nothing)
    known !== nothing && known[1] == world && return known[2]
    value = work_out(arguments...)::V
    is_precompiling() || @lock cache.lock cache.entries[key] = (world, value)
    return value
end

# What the functions of an expression may do with mutable state.
const STATE_USES = WorldCache{StateUse}()

Base.@nospecializeinfer function state_use(@nospecialize(x))
    x isa Broadcasted || return STATELESS
    return cached(STATE_USES, typeof(x), deepest_state_use, x)
end

Base.@nospecializeinfer function deepest_state_use(@nospecialize(bc))
    return maximum(state_use, operands_of(bc); init = own_state_use(bc))
end

# The same for the outermost function alone.
Base.@nospecializeinfer function own_state_use(@nospecialize(bc))
    types = Any[element_type_of(arg) for arg in operands_of(bc)]
    haskey(KERNELS, typeof(bc.f)) && all(T -> T <: Element, types) && return STATELESS
    any(T -> T === Union{}, types) && return STATELESS
    return inferred_state_use(bc.f, Tuple{types...})
end
