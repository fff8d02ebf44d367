# Searching the fields of any value, such as an operator for the `NDArray`s that its calls may use.

# A struct of the package whose fields are not to be searched.
abstract type Sealed end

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
    GenericCondition,
    Method,
    MethodInstance,
    TypeName,
    Handle,
    Sealed,
    View,
}

function could_hold(@nospecialize(T), seen::Base.IdSet{Any} = Base.IdSet{Any}())
    T isa Union && return any(S -> could_hold(S, seen), uniontypes(T))
    (T <: Union{Opaque, Number} || T in seen) && return false
    T <: AnyNDArray && return true
    push!(seen, T)
    T <: Array && return could_hold(eltype(T), seen)
    isconcretetype(T) || return true
    is_memory(T) && return could_hold(eltype(T), seen)
    return any(field -> could_hold(field, seen), fieldtypes(T))
end

@generated may_hold_arrays(::Type{T}) where {T} = could_hold(T)

# The arrays in the fields of `x`, or `nothing` if there are none. Most types say so at compile time.
@inline held_arrays(x) = may_hold_arrays(typeof(x)) ?
    search_arrays(x, array_fields) :
    nothing

array_fields(@nospecialize(x)) = wanted_fields(may_hold_arrays, x)

holds_arrays(@nospecialize(x)) = !isempty(search_fields(AnyNDArray, x, array_fields, 1))

function search_arrays(@nospecialize(x), parts::P) where {P}
    found = search_fields(AnyNDArray, x, parts)
    return isempty(found) ? nothing : found
end

# Up to `limit` values of type `T` that `parts` leads to from `start`.
function search_fields(
    ::Type{T},
    @nospecialize(start),
    parts::P,
    limit::Int = typemax(Int),
) where {T, P}
    found, later, seen = Any[], Any[start], Base.IdSet{Any}()
    deeper(@nospecialize(depth), @nospecialize(_)) = depth::Int + 1
    while !isempty(later)
        walk(pop!(later), 0, deeper, parts, Returns(nothing), seen, true) do x, depth, _
            @nospecialize
            (x isa Repeat || length(found) >= limit) && return false
            # A long chain of references would overflow the stack.
            depth::Int < 32 || (push!(later, x); return false)
            x isa T || return true
            push!(found, x)
            push!(seen, x)
            return false
        end
    end
    return found
end

# Arrays of floats that the engine does not own, and so can neither differentiate by nor update.
is_plain_floats(@nospecialize(x)) = x isa AbstractArray{<:AbstractFloat} &&
    !(x isa AbstractRange || unwrapped(x) isa NDArray)

function holds_plain_floats(@nospecialize(x))
    is_wanted(@nospecialize(T)) = !(
        T <: Union{Opaque, Number, AnyNDArray, Random.AbstractRNG}
    )
    parts(@nospecialize(y)) = wanted_fields(is_wanted, y)
    return !isempty(search_fields(Array{<:AbstractFloat}, x, parts, 1))
end

# The fields or elements of `x` whose type `is_wanted`, by their index.
function wanted_fields(is_wanted::F, @nospecialize(x)) where {F}
    (x isa Array || is_memory(typeof(x))) && return wanted_elements(is_wanted, x)::Parts
    found = Parts()
    for index in 1:nfields(x)
        isdefined(x, index) || continue
        item = getfield(x, index)
        is_wanted(typeof(item))::Bool && push!(found, Pair{Any, Any}(index, item))
    end
    return found
end

# Asking about a type costs far more than comparing two, so the first few unwanted ones are remembered.
function wanted_elements(is_wanted::F, x::AbstractArray{T}) where {F, T}
    found, unwanted = Parts(), UInt[]
    isconcretetype(T) && !is_wanted(T) && return found
    for index in eachindex(x)
        isassigned(x, index) || continue
        item = x[index]
        address = UInt(address_of(typeof(item)))
        address in unwanted && continue
        if is_wanted(typeof(item))::Bool
            push!(found, Pair{Any, Any}(index, item))
        elseif length(unwanted) < 16
            push!(unwanted, address)
        end
    end
    return found
end
