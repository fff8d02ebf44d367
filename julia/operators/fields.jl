# Finding the `NDArray`s that an operator holds, so that the engine can order its calls with them.

# Values that are not searched. A callback that takes an array out of one gets the usual error.
const Opaque = Union{
    Module,
    Type,
    Task,
    IO,
    AbstractString,
    Symbol,
    AbstractChannel,
    Base.AbstractLock,
    Base.GenericCondition,
    Method,
    Core.MethodInstance,
    Core.TypeName,
    Handle,
    View,
}

function could_hold(@nospecialize(T), seen::Base.IdSet{Any} = Base.IdSet{Any}())
    T isa Union && return could_hold(T.a, seen) || could_hold(T.b, seen)
    (T <: Union{Opaque, Number} || T in seen) && return false
    T <: AnyNDArray && return true
    push!(seen, T)
    T <: Array && return could_hold(eltype(T), seen)
    isconcretetype(T) || return true
    is_memory(T) && return could_hold(eltype(T), seen)
    return any(field -> could_hold(field, seen), fieldtypes(T))
end

@static if isdefined(Core, :GenericMemory)
    is_memory(@nospecialize(T)) = T <: Core.GenericMemory
else
    is_memory(@nospecialize(T)) = false
end

@generated may_hold_arrays(::Type{T}) where {T} = could_hold(T)

# The arrays in the fields of `x`, or `nothing` if there are none. Most types say so at compile time.
@inline held_arrays(x) = may_hold_arrays(typeof(x)) ? search_arrays(x, false) : nothing

# Like `held_arrays`, but may leave out those that the callbacks of `op` cannot get at.
@inline reachable_arrays(op) = may_hold_arrays(typeof(op)) ?
    search_arrays(op, true) :
    nothing

function search_arrays(@nospecialize(start), skips_logs::Bool)
    found, stack, seen = Any[], Any[start], Base.IdSet{Any}()
    while !isempty(stack)
        x = pop!(stack)
        if ismutable(x)
            x in seen && continue
            push!(seen, x)
        end
        if x isa AnyNDArray
            push!(found, x)
        elseif x isa Array || is_memory(typeof(x))
            push_elements!(stack, x)
        else
            for index in 1:nfields(x)
                isdefined(x, index) || continue
                value = getfield(x, index)
                may_hold_arrays(typeof(value))::Bool || continue
                may_skip = skips_logs && is_long(value) && (x === start || is_closure(x))
                (may_skip && is_log(x, index)) || push!(stack, value)
            end
        end
    end
    return isempty(found) ? nothing : found
end

# Asking about a type costs far more than comparing two, so the first few plain ones are remembered.
function push_elements!(stack::Vector{Any}, elements::AbstractArray)
    plain = UInt[]
    for index in eachindex(elements)
        isassigned(elements, index) || continue
        x = elements[index]
        address = object_word(typeof(x)).bits
        address in plain && continue
        if may_hold_arrays(typeof(x))::Bool
            push!(stack, x)
        elseif length(plain) < 16
            push!(plain, address)
        end
    end
    return nothing
end
