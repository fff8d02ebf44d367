# Arrays of tracked numbers, and the gradient of a function of them.

is_floats(@nospecialize(x)) = x isa Array{<:AbstractFloat}

function stop_gradient(x::StridedArray{<:Tracked})
    return map!(stop_gradient, similar(x, plain_type(eltype(x))), x)
end

# `x` with its floats tracked `depth` deep.
at_depth(x::Array, depth::Int) = convert(
    Array{tracked_type(plain_type(eltype(x)), depth)},
    x,
)

# `values` as tracked numbers, which have the places from `first` on, or are constants.
function tracked(values::Array{T}, key::UInt32 = UInt32(0), first::Int = 0) where {T}
    numbers = similar(values, Tracked{T})
    for index in eachindex(values)
        place = first == 0 ? NOWHERE : Place(first + index - 1, key)
        numbers[index] = Tracked{T}(values[index], place)
    end
    return numbers
end

# The index of each number on `tape`.
function indices_on(tape::Tape, numbers::AbstractArray{<:Tracked})
    indices = Base.ones(Int32, length(numbers))
    for (position, x) in enumerate(numbers)
        own = tape_of(x)
        own === nothing ||
            (indices[position] = own === tape ? x.place.index : mixed_tapes())
    end
    return indices
end

function add_at!(grads::Vector, indices::Vector{Int32}, values::AbstractArray)
    for (index, value) in zip(indices, values)
        index == 1 || (grads[index] += value)
    end
    return nothing
end

function part_at(grads::Vector, first::Int, dims::Dims)
    return reshape(grads[first:(first + prod(dims) - 1)], dims)
end

# A list with `items` in turn where `flags` are set, and `nothing` elsewhere.
function placed(items::AbstractVector, flags::AbstractVector{Bool})
    return setindex!(Vector{Any}(nothing, length(flags)), items, flags)
end

has_floats(arrays::Vector{Any}) = Bool[eltype(x) <: AbstractFloat for x in arrays]

# Gives `f(xs)`, a list of arrays, and the gradient of each of `xs` that is `wanted`, given the `seeds` of
# the floating-point results. `depth` is how deeply `xs` are tracked already. If `tracks_all`, the other
# floats become tracked constants, so that `similar` of them can hold any result.
function pull_numbers(
    @nospecialize(f),
    xs::Vector{Any},
    wanted::Vector{Bool},
    seeds::Vector{Any},
    depth::Int,
    tracks_all::Bool,
    owner::Union{Nothing, Task} = current_task(),
)
    S = tracked_type(Float64, depth)
    tape = open_tape(S, owner)
    try
        firsts, numbers = Base.zeros(Int, length(xs)), copy(xs)
        for (index, x) in enumerate(xs)
            wanted[index] || tracks_all && is_floats(x) || continue
            wanted[index] && (firsts[index] = add_places!(tape, length(x)::Int))
            numbers[index] = tracked(at_depth(x, depth), tape.key, firsts[index])
        end
        ys = f(numbers)::Vector{Any}
        tape.turned_away && throw(NotOwner())
        found = with_grads(tape) do grads
            for (y, seed) in zip(filter(is_floats, ys), seeds)
                add_at!(grads, indices_on(tape, y), seed)
            end
            sweep!(grads, tape)
            return Any[part_at(grads, firsts[i], size(xs[i])) for i in findall(wanted)]
        end
        return ys, placed(found, wanted)
    catch
        tape.turned_away || rethrow()
    finally
        close(tape)
    end
    return pull_numbers(f, xs, wanted, seeds, depth, tracks_all, nothing)
end

# Like `pull_numbers`, for `NDArray`s and with the engine's tape.
function pull_arrays(
    @nospecialize(f),
    xs::Vector{Any},
    wanted::Vector{Bool},
    seeds::Vector{Any},
)
    is_train = @native is_train()::Bool
    ys, back = record((xs[wanted],); may_be_constant = true) do followed
        @nospecialize
        arrays = setindex!(copy(xs), followed, wanted)
        return with_training(() -> Vector{Any}(f(arrays)), is_train)
    end
    try
        return ys, placed(only(back(placed(seeds, has_floats(ys)))), wanted)
    finally
        release(back.tape)
    end
end

# The engine cannot hold tracked numbers, so a copy stays in Julia.
function NDArray{T, N}(a::StridedArray{<:Tracked, N}; device::Device = cpu()) where {T, N}
    return Array{tracked_type(plain_type(T), nesting(eltype(a))), N}(a)
end

function SparseNDArray(::StridedArray{<:Tracked}; _...)
    return throw(Escape("stored in a SparseNDArray"))
end

## Pointers

@noinline refuse_pointer() = throw(Escape("passed to C or BLAS through a pointer"))

for F in uniontypes(HardwareFloat)
    @eval Base.cconvert(::Type{Ptr{$F}}, ::Array{<:Tracked}) = refuse_pointer()
    @eval Base.convert(::Type{Ptr{$F}}, ::Ptr{<:Tracked}) = refuse_pointer()
end

function Base.reinterpret(::Type{T}, x::DenseArray{<:Tracked}) where {T}
    return T === eltype(x) ? x : throw(Escape("reinterpreted as $T"))
end
