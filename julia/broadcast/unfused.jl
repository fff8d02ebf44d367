# Dot expressions that the engine does not know whole. A function that it lacks and that cannot be traced
# runs in Julia, and what lies around it is still fused.

@inline function unfused(bc::Broadcasted)
    T, dims = inferred_element(bc), map(length, axes(bc))
    result = unfused_step(bc, T, dims, nothing)
    return T isa DataType && T <: Element ? result::NDArray{T, length(dims)} : result
end

function run_unfused!(dest::NDArray{T, N}, bc::Broadcasted) where {T, N}
    check_broadcast_axes(axes(dest), bc.args...)
    unfused_step(bc, T, size(dest), dest)
    return dest
end

Base.@nospecializeinfer function unfused_step(
    @nospecialize(bc),
    @nospecialize(T),
    @nospecialize(dims),
    @nospecialize(dest),
)
    if holds_elements(bc)
        joined = map_operands(join_elements, bc)
        return unfused_step(
            joined,
            dest === nothing ? element_type_of(joined) : T,
            dims,
            dest,
        )
    end
    arrays = ndarrays_of(bc, ndarrays_of(dest))
    return one_step(arrays...) do
        # The result has an array of its own, so that a throw leaves `dest` with its old values.
        result = run_unfused(bc, T, dims, first(arrays))
        dest === nothing ? result : invokelatest(broadcast!, identity, dest, result)
    end
end

Base.@nospecializeinfer function is_fusable(@nospecialize(bc))
    return lower!(Lowering(), typeof(bc), :bc) !== nothing
end

has_state(@nospecialize(x)) = state_use(x) != STATELESS

# Queues `bc` on the device of `like`. As in Base, a function that the engine lacks is called once
# for each of the `dims` elements of the whole expression. `T` is the type of its results, if known.
Base.@nospecializeinfer function run_unfused(
    @nospecialize(bc),
    @nospecialize(T),
    @nospecialize(dims),
    @nospecialize(like),
)
    isempty(ndarrays_of(bc)) && return compute_now(bc, T, dims, like)
    traced = is_element(T) || !isconcretetype(T) ? queue_traced(bc, T, like) : nothing
    traced === nothing || return traced
    is_known = haskey(KERNELS, typeof(bc.f)) || bc.f isa Type || bc.f === Base.literal_pow
    args = operands_of(bc)
    # Functions that may share state must take turns element by element, as they do in Base.
    stateful = count(has_state, args)
    take_turns = stateful > 1 || stateful == 1 && own_state_use(bc) != STATELESS
    for (index, arg) in enumerate(args)
        arg isa Broadcasted || continue
        if is_fusable(arg)
            is_known || isempty(ndarrays_of(arg)) || (args[index] = invokelatest(fuse, arg))
        elseif !(take_turns && has_state(arg))
            S = element_type_of(arg)
            is_element(S) && (args[index] = run_unfused(arg, S, dims, like))
        end
    end
    bc = dot_call(bc.f, args, nothing)
    is_fusable(bc) && return invokelatest(fuse, bc)
    if T === Union{}
        is_known && refuse_broadcast(bc, "is not defined for these element types")
        T = Float32 # Every call throws, and the result will carry that exception.
    elseif !is_element(T) && isconcretetype(T)
        refuse_broadcast(bc, "gives $T, which an NDArray cannot hold")
    end
    is_element(T) && !has_state(bc) && return queue_mapped(bc, T, dims)
    captured = held_arrays(with_placeholders(bc)[1])
    if is_element(T) && captured !== nothing && any(is_tracked, captured)
        # Only a callback may read those, and only if its result needs no gradient.
        result = queue_mapped(bc, T, dims)
        has_values(result)
        return result
    end
    return compute_now(bc, T, dims, like)
end

Base.@nospecializeinfer function queue_mapped(
    @nospecialize(bc),
    @nospecialize(T),
    @nospecialize(dims),
)
    tree, inputs = with_placeholders(bc)
    tree = map_operands(
        x -> x isa Union{AbstractArray, Ref} ? invokelatest(snapshot, x) : x,
        tree,
    )
    op = invokelatest(Mapped{T, length(dims)}, tree, dims, get_world_counter())
    return invokelatest(op, inputs...)
end

# The callback runs later, and must not see what the caller writes meanwhile.
snapshot(x::AbstractArray) = collect(x)
snapshot(x::Ref{T}) where {T} = Ref{T}(x[])

Base.@nospecializeinfer function refuse_broadcast(@nospecialize(bc), problem::String)
    types = join(Any[element_type_of(arg) for arg in operands_of(bc)], ", ")
    advice = "convert within the expression, or broadcast over Array(x)"
    throw(ArgumentError("broadcast: $(bc.f) of ($types) $problem; $advice"))
end
