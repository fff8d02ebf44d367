# Reading and writing elements and parts.

@inline function checked_indices(x::NDArray, given::Tuple)
    indices = to_indices(x, map(on_host, given))
    checkbounds(x, indices...)
    return indices
end

# The position in `x` of each element.
positions(x::NDArray) = LinearIndices(size(x))

@inline Base.getindex(x::NDArray, i::Int) = (checkbounds(x, i); read_element(x, i))

@inline Base.getindex(x::NDArray, indices::Vararg{Any, N}) where {N} = elements_at(
    x,
    checked_indices(x, indices),
)

# More positions than this are checked by the engine, which is quicker than copying them out and back.
const FEW_POSITIONS = 4096

function Base.getindex(x::NDArray{T}, at::NDArray{<:Union{Int32, Int64}, N}) where {T, N}
    if length(at) > FEW_POSITIONS && device(at) == device(x) && !isempty(x)
        least, most = minimum(at), maximum(at)
        y = consuming(i -> builtin("take"; mode = :clip)(vec(x), i), at .- 1)::NDArray{T, N}
        least[] >= 1 && most[] <= length(x) && return y
    end
    return elements_at(x, checked_indices(x, (at,)))
end

# The result is an `Array`, unless a gradient must follow it.
function Base.getindex(x::NDArray, mask::AbstractArray{Bool})
    return is_tracked(x) ?
        take_masked(x, mask)::NDArray{eltype(x), 1} :
        read_values(x)[on_host(mask)]
end

function take_masked(@nospecialize(x::NDArray), @nospecialize(mask::AbstractArray))
    checkbounds(positions(x), falses(size(mask)))
    flags = vec(
        mask isa NDArray && device(mask) == device(x) ? mask : copy_in(mask, device(x)),
    )
    offsets = @queue true_positions(flags)::NDArray{Int64, 2}
    return vec(builtin("take"; mode = :raise)(vec(x), offsets))
end

@inline elements_at(x::NDArray, indices::Tuple{Vararg{Integer}}) = x[positions(
    x,
)[indices...]]
elements_at(x::NDArray, indices::Tuple{Vararg{StridedIndex}}) = copy(subarray(x, indices))

function elements_at(x::NDArray{T}, indices::Tuple) where {T}
    dims = selected_size(indices)
    part = take_each(x, indices)::NDArray{T}
    return consuming(y -> reshape(y, dims), part)::NDArray{T, length(dims)}
end

# The elements at `indices`, in order but under some other shape.
function take_each(@nospecialize(x::NDArray), @nospecialize(indices::Tuple))
    if any(index -> eltype(index) <: CartesianIndex, indices)
        return take(vec(x), positions(x)[indices...], 1)
    end
    part = addressed(x, Val(length(indices)))
    for (d, index) in enumerate(indices)
        index isa Slice && continue
        along(y) = take(y, index isa Array ? index : collect(index), d)
        part = part === x ? along(x) : consuming(along, part)
    end
    return part
end

# The slices of `x` along dimension `d` at the one-based positions `index`.
function take(@nospecialize(x::NDArray), index::Array, d::Int)
    offsets = NDArray(Int64[i - 1 for i in vec(index)]; device = device(x))
    return consuming(i -> builtin("take"; axis = -d, mode = :raise)(x, i), offsets)
end

Base.copy(part::Gathered) = elements_at(parent(part), parentindices(part))
NDArray{T, N}(part::Gathered{N}; kwargs...) where {T, N} = NDArray{T, N}(
    copy(part);
    kwargs...,
)

# Writes `value` to the element at `i`, or to all of them for `nothing`.
function store!(x::NDArray{T}, value, i::Union{Nothing, Int}) where {T}
    if !(value isa NDArray{<:Any, 0})
        value = convert(T, value)
        # Only an Int64 can lose digits as a Float64.
        if T != Int64 || -maxintfloat() <= value <= maxintfloat()
            @queue fill(x, i === nothing ? nothing : i - 1, Float64(value))::Nothing
            return x
        end
    end
    target = i === nothing ? x : element(x, i)
    target .= value isa NDArray ? value : as_ndarray(T, value, x)
    return x
end

Base.fill!(x::NDArray, value) = store!(x, value, nothing)

function Base.fill!(part::Gathered, value)
    scatter!(parent(part), fill!(similar(part), value), parentindices(part))
    return part
end

function broadcast_into!(part::Gathered, bc::Broadcasted)
    one_step(engine_arrays((part, bc))...) do
        scatter!(parent(part), fuse!(similar(part), bc), parentindices(part))
    end
    return part
end

# An expression with no `NDArray` among its operands is computed on the host, and written at once.
function Base.copyto!(part::Gathered, bc::Broadcasted{Nothing})
    values = Array{eltype(part)}(undef, size(part))
    return one_step(() -> copyto!(part, copyto!(values, bc)), engine_arrays((part, bc))...)
end

function Base.setindex!(x::NDArray, values, indices::Vararg{Any, N}) where {N}
    return assign_at!(x, values, checked_indices(x, indices))
end

assign_at!(x::NDArray, value, indices::Tuple{Vararg{Integer}}) = store!(
    x,
    value,
    positions(x)[indices...],
)

function assign_at!(x::NDArray{T}, values, indices::Tuple) where {T}
    if !(values isa AbstractArray)
        throw(ArgumentError(
            "cannot assign one value to many elements with =; use .= instead",
        ))
    end
    setindex_shape_check(values, map(length, indices)...)
    # Converting or reshaping an array of the engine is a call of its own.
    arrays = values isa NDArray{T} && is_contiguous(values) ? () : engine_arrays((values,))
    write() = assign_part!(x, as_ndarray(T, values, x), indices)
    return isempty(arrays) ? write() : one_step(write, x, arrays...)
end

function assign_part!(x::NDArray, source::NDArray, indices::Tuple)
    linear = length(indices) == 1 && ndims(x) > 1
    if indices isa Tuple{Vararg{StridedIndex}} && (!linear || is_contiguous(x))
        target = subarray(x, indices)
        assign!(target, reshape(source, size(target)))
    else
        scatter!(x, source, indices)
    end
    return x
end

# One call, which costs what it writes. The last of equal indices wins, in the gradient too.
function scatter!(x::NDArray, values::NDArray, indices::Tuple)
    # The leading dimensions that are written whole make runs, of which only the starts are listed.
    is_partial(d) = !(indices[d] isa Slice && length(indices[d]) == size(x, d) > 0)
    whole = something(findfirst(is_partial, eachindex(indices)), length(indices)) - 1
    len = prod(d -> size(x, d), 1:whole; init = 1)
    starts = positions(x)[fill(1:1, whole)..., indices[(whole + 1):end]...]
    @queue scatter(x, Bulk(convert(Vector{Int}, vec(starts))), len, values)::Nothing
    return x
end
