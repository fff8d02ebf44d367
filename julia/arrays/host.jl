# Running a function on host copies of its arguments, through any of the standard wrappers.

const TRIANGLES = (
    LinearAlgebra.UpperTriangular,
    LinearAlgebra.LowerTriangular,
    LinearAlgebra.UnitUpperTriangular,
    LinearAlgebra.UnitLowerTriangular,
    LinearAlgebra.UpperHessenberg,
)

const BANDS = (
    LinearAlgebra.Bidiagonal,
    LinearAlgebra.Tridiagonal,
    LinearAlgebra.SymTridiagonal,
)

const SYMMETRIES = (LinearAlgebra.Symmetric, LinearAlgebra.Hermitian)
const FLIPS = (LinearAlgebra.Adjoint, LinearAlgebra.Transpose)

# Each of `wrappers` around a `P`.
around(@nospecialize(wrappers::Tuple), @nospecialize(P::Type)) = Union{
    Any[W{<:Any, <:P} for W in Any[wrappers...]]...
}

# The arrays that the engine can read or write in one call.
const Stored = Union{AnyNDArray, Row, Gathered}

# `a` with `g(x)` in place of each stored array `x` inside it.
rewrap(g, a) = a
rewrap(g, x::Stored) = g(x)
rewrap(g, a::LinearAlgebra.Bidiagonal) = LinearAlgebra.Bidiagonal(
    rewrap(g, a.dv),
    rewrap(g, a.ev),
    a.uplo,
)
rewrap(g, a::LinearAlgebra.SymTridiagonal) = LinearAlgebra.SymTridiagonal(
    rewrap(g, a.dv),
    rewrap(g, a.ev),
)
rewrap(g, a::LinearAlgebra.Tridiagonal{<:Any, <:Stored}) = LinearAlgebra.Tridiagonal(
    g(a.dl),
    g(a.d),
    g(a.du),
)
rewrap(g, a::ReshapedArray{<:Any, <:Any, <:Stored}) = reshape(g(parent(a)), size(a))
rewrap(g, a::PermutedDimsArray{<:Any, <:Any, order}) where {order} = PermutedDimsArray(
    rewrap(g, parent(a)),
    order,
)

for W in SYMMETRIES
    @eval rewrap(g, a::$W) = $W(rewrap(g, parent(a)), Symbol(a.uplo))
end

for W in (TRIANGLES..., FLIPS..., LinearAlgebra.Diagonal)
    @eval rewrap(g, a::$W) = $W(rewrap(g, parent(a)))
end

# The arrays of the engine that `things` are made of.
function engine_arrays(@nospecialize(things::Tuple), found::Vector{Any} = Any[])
    for thing in things
        if thing isa Broadcasted
            engine_arrays(thing.args, found)
        elseif thing isa Pair
            engine_arrays((thing.second,), found)
        elseif thing isa LinearAlgebra.Cholesky
            engine_arrays((thing.factors,), found)
        else
            rewrap(x -> (push!(found, parent(unwrapped(x))); x), thing)
        end
    end
    return found
end

# The copy of `x` that `f` gets.
values_for(f, x::Stored, constant::Bool) = read_values(dense(x); constant)

dense(x::Stored) = NDArray(x)
dense(x::Union{NDArray, Row}) = unwrapped(x)

function host_arguments(f, arguments::Tuple, constant::Bool)
    read() = map(a -> rewrap(x -> values_for(f, x, constant), a), arguments)
    arrays = engine_arrays(arguments)
    return length(arrays) > 1 ? one_step(read, arrays...) : read()
end

# A result that an `NDArray` can hold goes to the device of the first dense array in `arguments`.
returned(result, ::Tuple) = result

function returned(result::AbstractArray{<:Element}, arguments::Tuple)
    isempty(engine_arrays((result,))) || return result
    like = first_dense(arguments...)
    return like === nothing ? result : NDArray(result; device = device(like))
end

first_dense() = nothing
first_dense(x::Union{NDArray, Row, Gathered}, rest...) = parent(unwrapped(x))
first_dense(_, rest...) = first_dense(rest...)

# `f` of copies of `arguments`. Under a gradient it takes the `queued` version, or refuses.
function read_on_host(f, arguments...; kwargs...)
    result = try_queued(f, arguments...; kwargs...)
    return result === nothing ?
        f(host_arguments(f, arguments, false)...; kwargs...) :
        result
end

# The same for a result that has no gradient, and so may read any array.
inspect_on_host(f, arguments...; kwargs...) = guard_shortcut(
    f(host_arguments(f, arguments, true)...; kwargs...),
    arguments...,
)

# These two send the result back to the engine.
compute_on_host(f, arguments...; kwargs...) = returned(
    read_on_host(f, arguments...; kwargs...),
    arguments,
)

count_on_host(f, arguments...; kwargs...) = returned(
    inspect_on_host(f, arguments...; kwargs...),
    arguments,
)

# For an `f` that works in place: the copies that it changes are written back, all in one step.
function update_on_host(f, @nospecialize(arguments...); kwargs...)
    written = try_queued(f, arguments...; kwargs...)
    written === nothing || return written
    return one_step(engine_arrays(arguments)...) do
        copies = IdDict{Any, Any}()
        read(x) = get!(() -> values_for(f, x, false), copies, x)
        plain = Any[rewrap(read, a) for a in arguments]
        before = Any[(x, values, copy(values)) for (x, values) in copies]
        result = f(plain...; kwargs...)
        for (x, values, old) in before
            is_same(values, old) || copyto!(x, values)
        end
        original(r) = (i = findfirst(a -> a === r, plain); i === nothing ? r : arguments[i])
        return result isa Tuple ? map(original, result) : original(result)
    end
end

is_same(a, b) = isequal(a, b)
is_same(a::Array, b::Array) = all(i -> a[i] === b[i], eachindex(a, b))

# For an `f` that writes some elements of `target` and reads none, so that a gradient may be following
# it. Those elements are the ones that come out the same from zeros and from ones.
function overwrite_on_host(f, @nospecialize(target), @nospecialize(rest...))
    one_step(engine_arrays((target, rest...))...) do
        sources = host_arguments(f, rest, false)
        trials = map((Base.zeros, Base.ones)) do make
            parts = Any[]
            blank(x) = last(last(push!(parts, x => make(eltype(x), size(x)))))
            f(rewrap(blank, target), sources...)
            return parts
        end
        for ((x, values), (_, others)) in zip(trials...)
            written = findall(vec(values .=== others))
            x[written] = values[written]
        end
    end
    return target
end

function broadcast_on_host!(f, target, bc::Broadcasted)
    return one_step(engine_arrays((target, bc))...) do
        overwrite_on_host(copyto!, target, f(similar(host_zeros(target)), bc))
    end
end

map_on_host!(_, g, target, source) = one_step(
    () -> copyto!(target, map(g, source)),
    engine_arrays((target, source))...,
)

# `setindex!` for a wrapper that only rearranges the elements of one array.
function assign_through!(_, target, values, given...)
    places = rewrap(parent_positions, target)
    indices = to_indices(places, map(on_host, given))
    setindex_shape_check(values, map(length, indices)...)
    only(engine_arrays((target,)))[vec(collect(places[indices...]))] = values
    return target
end

parent_positions(x::NDArray) = positions(x)
parent_positions(part::Gathered) = view(positions(parent(part)), parentindices(part)...)

host_zeros(a) = rewrap(x -> Base.zeros(eltype(x), size(x)), a)

# Generic code fills what `similar` gives element by element, so for a wrapper that is a host array.
# But a task with a context may be under a gradient, which cannot follow values into a host array.
function similar_wrapped(f, a, rest...)
    result = f(host_zeros(a), rest...)
    (current_context() === nothing || !(result isa Array)) && return result
    return f(first(engine_arrays((a,))), eltype(result), size(result))
end

# A concatenation that starts with a wrapper is on the engine, and copies the wrapper once.
function join_on_engine(f, arguments...; kwargs...)
    arrays = engine_arrays(arguments)
    i = findfirst(a -> a isa AbstractArray, arguments)
    return one_step(arrays...) do
        x = followed_whole(arguments[i])
        x isa NDArray ||
            (x = NDArray(read_on_host(Array, x); device = device(first(arrays))))
        f(arguments[1:(i - 1)]..., x, arguments[(i + 1):end]...; kwargs...)
    end
end
