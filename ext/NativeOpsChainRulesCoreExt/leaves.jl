# The floats and arrays of floats inside any value. A *path* is the tuple of keys that leads to one.

const Inexact = Union{AbstractFloat, Complex{<:AbstractFloat}}

is_leaf(@nospecialize(x)) = x isa Union{Inexact, AbstractArray{<:Inexact}} &&
    eltype(x) !== Union{}

is_branch(@nospecialize(x)) = NativeOps.is_collection(x) ||
    !(x isa AbstractArray{<:Number}) && NativeOps.is_struct(x)

extended(path::Tuple, @nospecialize(key)) = (path..., key)

function leaf_paths(@nospecialize(x))
    paths = Tuple[]
    NativeOps.walk(x, (), extended) do part, path, _
        @nospecialize
        is_leaf(part) || return is_branch(part)
        push!(paths, path)
        return false
    end
    return paths
end

part_at(@nospecialize(x), path::Tuple) = foldl(entry, path; init = x)

# The paths of the containers on the way to `paths`.
branches(paths) = Set{Tuple}(path[1:(n - 1)] for path in paths for n in eachindex(path))

# The leaves at `paths` as `Array`s, where a number has no dimensions.
leaf_arrays(@nospecialize(x), paths::Vector{Tuple}) = Any[
    as_array(part_at(x, path))
    for path in paths
]

as_array(x::Number) = fill(x)
as_array(x::AbstractArray) = Array(on_host(unwrapped(x)))

# A copy of `x` with `arrays` for the leaves at `paths`. It shares all other parts with `x`.
function with_leaves(@nospecialize(x), paths::Vector{Tuple}, arrays::Vector{Any})
    table, entered = Dict{Tuple, Any}(zip(paths, arrays)), branches(paths)
    return NativeOps.rebuild(x, (), extended) do part, path, _
        @nospecialize
        haskey(table, path) || return path in entered ? Enter() : part
        new = table[path]
        return part isa Number && new isa Array ? new[] : NativeOps.wrapped_like(part, new)
    end
end

const Dense = Union{StridedArray, LinearAlgebra.AdjOrTrans{<:Any, <:StridedArray}}

# Those of `paths` at which `x` can hold a followed array: tracked numbers, or another `NDArray`.
function followable(@nospecialize(x), paths::Vector{Tuple})
    function has_stand_in(path::Tuple)
        leaf = unwrapped(part_at(x, path))
        return leaf isa Union{Number, Dense, NDArray} &&
            plain_type(eltype(leaf)) <: HardwareFloat
    end
    kept = filter(has_stand_in, paths)
    try
        with_leaves(x, kept, Any[stand_in(unwrapped(part_at(x, path))) for path in kept])
        return kept
    catch e
        e isa FieldTypeError || rethrow()
        others = filter(path -> !leads_through(x, path, e), kept)
        return length(others) < length(kept) ? followable(x, others) : Tuple[]
    end
end

stand_in(x::NDArray) = x
stand_in(x) = zeros(Tracked{eltype(x)}, map(zero, size(x)))

function leads_through(@nospecialize(x), path::Tuple, e::FieldTypeError)
    return any(eachindex(path)) do n
        path[n] === e.field &&
            nameof(typeof(part_at(x, path[1:(n - 1)]))) === nameof(e.holder)
    end
end
