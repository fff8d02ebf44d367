# Choosing and placing slices by their one-based indices.

# Indices that can be checked, and laid along one dimension, before the engine sees them.
is_plain(idx::Operand) = idx isa AbstractArray && isempty(engine_arrays((idx,)))

function cartesian(name::Symbol, idx::AbstractArray{T}) where {T}
    if T <: Bool || !(T <: Union{Integer, CartesianIndex, Tuple{Vararg{Integer}}})
        throw(ArgumentError("$name: indices are integers or tuples of them, not $T"))
    end
    rank = T <: Integer ? 1 : T <: Tuple ? fieldcount(T) : length(T)
    return map!(CartesianIndex, Array{CartesianIndex{rank}}(undef, size(idx)), idx)
end

# The size with its last dimensions as one, and the positions along that which `idx` names.
function along_last(name::Symbol, dims::Dims, idx::Array{CartesianIndex{M}}) where {M}
    length(dims) < M &&
        throw(DimensionMismatch("$name: $M indices do not fit an array of size $dims"))
    positions = LinearIndices(dims[(end - M + 1):end])
    return (dims[1:(end - M)]..., length(positions)), map(i -> positions[i], idx)
end

"""
    gather(src, idx)
    gather(src, I, J...)

The slices of `src` along its last dimension at the indices `idx`, whose dimensions take the place of that
one. Indices that are tuples, `CartesianIndex`es or several vectors name that many last dimensions.

```julia
Array(gather(NDArray([1 2 3; 4 5 6]), [3, 1, 3]))    # [3 1 3; 6 4 6]
```
"""
function gather(src::Operand, idx::Operand)
    src isa AbstractArray && is_plain(idx) || return layer(:gather, src, idx)
    dims, positions = along_last(:gather, size(src), cartesian(:gather, idx))
    return layer(:gather, reshape(src, dims), positions)
end

function gather(src::Operand, I::AbstractVector, J::AbstractVector, K::AbstractVector...)
    return gather(src, tuple.(map(on_host, (I, J, K...))...))
end

const SCATTERS = IdDict{Any, Symbol}(
    f => nameof(f)
    for f in (+, -, *, /, max, min, Statistics.mean)
)

"""
    NativeOps.scatter(op, src, idx; init, dstsize)

Combines each slice `src[:, ..., k]` into the slice `idx[k]` along the last dimension of a new array. `op`
is `+`, `-`, `*`, `/`, `max`, `min` or `mean`, and the indices are as for [`gather`](@ref). The array has
size `dstsize`, or ends at the largest index. It starts as `init`, or as what leaves the first slice
unchanged. Of equal extremes, one gets the gradient.

```julia
Array(NativeOps.scatter(+, NDArray([1 2 3; 4 5 6]), [3, 1, 3]))    # [2 0 4; 5 0 10]
```
"""
function scatter(
    op,
    src::Operand,
    idx::Operand;
    init::Union{Nothing, Real} = nothing,
    dstsize::Union{Nothing, Numbers{Integer}} = nothing,
)
    haskey(SCATTERS, op) ||
        throw(ArgumentError("scatter: op is $op, but must be +, -, *, /, max, min or mean"))
    start = init === nothing ? nothing : Float64(init)
    place(idx, dims) = layer(
        :scatter,
        src,
        idx;
        op = SCATTERS[op],
        init = start,
        shape = dims === nothing ? nothing : reverse(dims),
    )
    dims = dstsize === nothing ? nothing : Dims(dstsize)
    if src isa Symbolic || idx isa Symbolic || dims !== nothing && !is_plain(idx)
        return place(idx, dims)
    end
    return one_step(
        () -> scatter_at(place, size(src), on_host(idx), dims),
        engine_arrays((src, idx))...,
    )
end

function scatter_at(place, source::Dims, idx::AbstractArray, dims::Union{Nothing, Dims})
    indices = cartesian(:scatter, idx)
    last = Tuple(maximum(indices; init = zero(eltype(indices))))
    dims = something(dims, (source[1:(end - ndims(idx))]..., last...))
    flat, positions = along_last(:scatter, dims, indices)
    return reshape(place(positions, flat), dims)
end

"""
    topk(x, k; dims = 1, rev = true) -> (values, indices)

The `k` largest elements of `x` along dimension `dims`, the largest first, and their indices along it.
`rev = false` gives the smallest. Equal elements keep their order.

```julia
values, indices = topk(NDArray([0.1, 0.7, 0.2]), 2)
Array(values), Array(indices)    # ([0.7, 0.2], [2, 3])
```
"""
function topk(x::Operand, k::Integer; dims::Integer = 1, rev::Bool = true)
    k >= 1 || throw(ArgumentError("topk: k is $k, but must be at least 1"))
    if x isa AbstractArray && (dims > ndims(x) || dims >= 1 && k > size(x, dims))
        throw(DimensionMismatch(
            "topk: an array of size $(size(x)) has no $k elements along dimension $dims",
        ))
    end
    op = builtin(
        "topk";
        axis = axis_of(dims),
        k,
        ret_typ = :both,
        is_ascend = !rev,
        dtype = Int64,
    )
    values, indices = op(x)
    return values, indices .+ 1
end
