# Warnings for callbacks that run without an error and yet give wrong numbers.

const WARNED = Base.IdSet{Any}()

is_first_warning(@nospecialize(key)) = with_roots(
    () -> !(key in WARNED) && (push!(WARNED, key); true),
)

# What has been examined of the method that serves one signature: a bit for each result, and for each
# of the operator's fields. It holds for as long as no method is defined.
mutable struct Review
    world::UInt
    method::Union{Nothing, Method}
    results::UInt64
    fields::UInt64
end

@generated review_of(::Type{T}) where {T} = Review(0, nothing, 0, 0)

@inline bits(flags::Tuple) = foldr(
    (flag, mask) -> mask << 1 | flag,
    flags;
    init = UInt64(0),
)

has_bit(mask::UInt64, index::Int) = isodd(mask >> (index - 1))

# Runs after each callback, whose argument types are `T`. `wanted` marks the results that matter.
@inline function review_results(f::F, op, ::Type{T}, wanted::UInt64) where {F, T}
    review = review_of(Tuple{F, T})
    if review.world != get_world_counter() || wanted & ~review.results != 0
        review_results!(review, f, op, T, wanted)
    end
    return review
end

@noinline function review_results!(
    review::Review,
    @nospecialize(f),
    @nospecialize(op),
    @nospecialize(types),
    wanted::UInt64,
)
    method = which(f, types)
    if method !== review.method
        review.method, review.results, review.fields = method, 0, 0
    end
    fresh = wanted & ~review.results
    review.results |= wanted
    review.world = get_world_counter()
    source = fresh == 0 ? nothing : source_of(method)
    source === nothing && return nothing
    if mistakes_context(f, method)
        is_first_warning(method) && @warn "$(opname(op)): $(context_advice(f, method))"
        return nothing
    end
    for index in 1:64
        name = has_bit(fresh, index) ?
            unwritten_result(f, source, argument_count(method), index) :
            nothing
        name !== nothing && is_first_warning((method, index)) || continue
        # The check of the returned value has nothing to add.
        is_first_warning((typeof(op), f))
        result = f === forward ? "out_data[$index]" : "in_grad[$index]"
        @warn "$f of $(opname(op)) ($(location(method))) never writes $result, which stays zero. " *
            "Write into it, as in `$name .= value`: a plain `=` only gives the name a new " *
            "meaning, and the returned value is ignored. If zero is meant, name it `_`."
    end
    return nothing
end

# Functions that neither write to an array nor give a way to.
const READERS = (
    +,
    -,
    *,
    /,
    ===,
    !==,
    axes,
    Broadcast.broadcasted,
    copy,
    eachindex,
    eltype,
    getindex,
    isnothing,
    length,
    ndims,
    similar,
    size,
    sum,
    zero,
)

is_reading(use::Use) = calls_any(use, READERS)

# Lowering makes variables of its own, some with no name. An author marks an unused one with `_`.
is_meant_for_use(name::Symbol) = !isempty(string(name)) &&
    !startswith(string(name), '_') &&
    !is_generated_name(name)

# What the author calls result `index` of the tuple in `slot`, if no path through the method can write
# it and that does not look intended. Otherwise `nothing`. Values play no part, so a result that
# merely comes out as zeros is never reported.
function unwritten_result(@nospecialize(f), source::Source, slot::Int, index::Int)
    results = argument_trail(source, slot)
    names, is_taken = Symbol[], false
    for use in results.uses
        taken = taken_element(use)
        taken === nothing && return nothing
        taken == index || continue
        element = element_trail(source, use)
        all(is_reading, element.uses) || return nothing
        append!(names, element.names)
        is_taken = true
    end
    # A backward that does nothing, or that leaves out a label, means those gradients to be zero.
    f === backward && does_nothing(source) && return nothing
    named = findfirst(is_meant_for_use, names)
    named === nothing || return string(names[named])
    (is_taken || (f === backward && !isempty(results.uses))) && return nothing
    return is_meant_for_use(source.names[slot]) ? "$(source.names[slot])[$index]" : nothing
end

function does_nothing(source::Source)
    for statement in source.code
        x, target = computed(statement), assigned(statement)
        if Meta.isexpr(x, :call)
            constant(source, x.args[1]) in (indexed_iterate, getfield) || return false
        elseif target isa SlotNumber && is_meant_for_use(source.names[target.id])
            return false
        end
    end
    return true
end

# Warns of a callback that computed its result and returned it instead of writing it. This also covers
# one that hands its results to another function, which `unwritten_result` does not look into.
@inline function check_returned(op, f::Function, returned, results::Tuple, aux::Tuple)
    if returned isa Union{AbstractArray, Tuple} && !(returned isa View{<:Any, <:Any, true})
        any(result -> result === returned, results) ||
            warn_if_returned(op, f, returned, results, aux)
    end
    return nothing
end

@noinline function warn_if_returned(op, f, returned, results, aux)
    @nospecialize
    is_unwritten(x) = x === nothing ||
        (x isa NDArray ? (@native version(x)::Int) == 1 : iszero(x))
    any(!isnothing, results) && all(is_unwritten, results) || return nothing
    kept = Any[aux..., (getfield(op, i) for i in 1:nfields(op) if isdefined(op, i))...]
    is_kept(x) = any(state -> state === x || (x isa SubArray && parent(x) === state), kept)
    is_new(x) = (x isa NDArray || (x isa AbstractArray{<:Number} && !iszero(x))) &&
        !is_kept(x)
    any(is_new, returned isa Tuple ? returned : (returned,)) || return nothing
    is_first_warning((typeof(op), f)) || return nothing
    target = f === forward ? "out_data" : "in_grad"
    @warn "$f of $(opname(op)) returned an array and left $target zero. The returned value is " *
        "ignored: write the result, as in $target[1] .= value."
    return nothing
end

# What a mutable operator's forward leaves for its backward: `ctx.saved`, and which objects its fields
# held. Their ids keep none of them alive.
struct SavedWithFields
    saved::Any
    ids::Tuple{Vararg{UInt}}
end

@inline field_ids(op::Op) where {Op} = ntuple(
    index -> isdefined(op, index) ? objectid(getfield(op, index)) : UInt(0),
    Val(fieldcount(Op)),
)

@inline function changed_fields(op, @nospecialize(left))
    left isa SavedWithFields || return UInt64(0)
    now = field_ids(op)
    return bits(map(!=, now, left.ids::typeof(now)))
end

# Runs after a backward, if fields had `changed` between its forward and its start.
@noinline function review_fields(review::Review, @nospecialize(op), changed::UInt64)
    fresh = changed & ~review.fields
    fresh == 0 && return nothing
    review.fields |= changed
    for (index, field) in enumerate(fieldnames(typeof(op)))
        has_bit(fresh, index) && is_handed_over(op, field, review.method::Method) ||
            continue
        is_first_warning((review.method, field)) || continue
        @warn "The field `$field` of $(opname(op)) was replaced between a call's forward and its " *
            "backward, so the gradient may be computed from another call's value. All calls of " *
            "an operator share its fields. Keep what backward needs in `ctx.saved`, which " *
            "belongs to one call."
    end
    return nothing
end

# Whether `field` carries a value from forward to the backward `method`, unlike a counter, a log or a
# setting. Where the operator is passed on whole, any field but an integer is taken to.
function is_handed_over(@nospecialize(op), field::Symbol, method::Method)
    function accesses(method::Method)
        source = source_of(method)
        source === nothing && return (reads = false, assigns = false, passes = true)
        uses = argument_trail(source, 2).uses
        own = filter(use -> touched_field(use) === field, uses)
        passes = any(use -> touched_field(use) === nothing, uses)
        return (reads = !all(is_assignment, own), assigns = any(is_assignment, own), passes)
    end
    may_matter = !(getfield(op, field) isa Integer)
    back = accesses(method)
    !back.assigns && (back.reads || (back.passes && may_matter)) || return false
    return any(written_methods(forward, op)) do method
        fore = accesses(method)
        fore.assigns || (fore.passes && may_matter)
    end
end
