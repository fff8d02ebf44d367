# Differentiable copies whose elements come from other places: joined, repeated, turned or sorted.

# Base rearranges the positions, and the engine the elements.
rearranged(f, x::NDArray, arguments...; kwargs...) = x[f(
    collect(positions(x)),
    arguments...;
    kwargs...,
)]

Base.repeat(x::NDArray, counts::Integer...) = rearranged(repeat, x, counts...)
Base.repeat(x::NDArray; kwargs...) = rearranged(repeat, x; kwargs...)

for Shifts in (Real, DimsInteger, AbstractVector{<:Integer})
    @eval Base.circshift(x::NDArray, shifts::$Shifts) = rearranged(circshift, x, shifts)
end

Base.rotl90(x::NDMatrix) = reverse(x'; dims = 1)
Base.rotr90(x::NDMatrix) = reverse(x'; dims = 2)
Base.rot180(x::NDMatrix) = reverse(x)

for X in (NDArray, NDVector)
    @eval Base.sort(x::$X; kwargs...) = one_step(() -> x[sortperm(x; kwargs...)], x)
    @eval Base.sort!(x::$X; kwargs...) = one_step(() -> copyto!(x, sort(x; kwargs...)), x)
end

for (f, keeps) in ((:triu, :<=), (:tril, :>=))
    @eval function LinearAlgebra.$(Symbol(f, :!))(x::NDMatrix{T}, k::Integer) where {T}
        m, n = size(x)
        diagonal = reshape((1:n) .- Int(clamp(k, -m, n)), 1, n)
        return x .= ifelse.($keeps.(1:m, diagonal), x, zero(T))
    end
    @eval LinearAlgebra.$f(x::NDMatrix, k::Integer = 0) = LinearAlgebra.$(Symbol(f, :!))(
        copy(x),
        k,
    )
end

# Base joins arrays by copying each into a new one that is like the first.
const Leading = Union{NDVector, NDMatrix, Row}

# `arrays` joined along `dim` in one call, or `nothing` unless they are alike and fit together.
function join_alike(T::Type, dim::Int, @nospecialize(arrays::Tuple))
    x = first(arrays)
    others(a) = Base.setindex(size(a), 0, dim)
    is_alike(a) = typeof(a) === typeof(x) && !isempty(a) && others(a) == others(x)
    x isa NDArray{T} && dim <= ndims(x) && all(is_alike, arrays) || return nothing
    all(a -> device(a) == device(x), arrays) || return nothing
    return builtin("Concat"; dim = ndims(x) - dim, num_args = length(arrays))(arrays...)
end

for (dim, f) in enumerate((:typed_vcat, :typed_hcat))
    @eval function $f(::Type{T}, x::Leading, rest::AbstractVecOrMat...) where {T}
        joined = join_alike(T, $dim, (x, rest...))
        joined === nothing || return joined::NDArray{T, ndims(x)}
        join() = invoke($f, Tuple{Type{T}, Vararg{AbstractVecOrMat}}, T, x, rest...)
        return one_step(join, engine_arrays((x, rest...))...)
    end
end

function Base.cat(x::NDArray, rest...; dims)
    join() = invoke(cat, Tuple{Vararg{Any}}, x, rest...; dims)
    return one_step(join, engine_arrays((x, rest...))...)
end

Base.hvncat(dim::Int, x::NDArray, rest...) = cat(x, rest...; dims = dim)

for Block in (Any, AbstractVecOrMat)
    @eval function typed_hvcat(::Type{T}, rows::Dims, x::Leading, rest::$Block...) where {T}
        return join_blocks(T, rows, Any[x, rest...])
    end
end

typed_hvcat(::Type{T}, rows::Dims, x::NDScalar, rest...) where {T} = join_blocks(
    T,
    rows,
    Any[x, rest...],
)

# The matrix that has `rows[i]` of `blocks` side by side in its `i`th row of blocks.
function join_blocks(::Type{T}, rows::Dims, blocks::Vector{Any}) where {T}
    if sum(rows) != length(blocks) || any(<(1), rows)
        throw(ArgumentError("$(length(blocks)) blocks do not make rows of $rows blocks"))
    end
    blocks = Any[block isa AbstractArray ? block : fill(block, 1, 1) for block in blocks]
    lines = [blocks[(stop - count + 1):stop] for (count, stop) in zip(rows, cumsum(rows))]
    height(line) = size(first(line), 1)
    width(line) = sum(block -> size(block, 2), line)
    is_level(line) = all(block -> size(block, 1) == height(line), line)
    if !all(line -> is_level(line) && width(line) == width(lines[1]), lines)
        throw(DimensionMismatch(
            "blocks of sizes $(size.(blocks)) do not fit in rows of $rows",
        ))
    end
    result = similar(blocks[1], T, (sum(height, lines), width(lines[1]))::Dims{2})
    one_step(engine_arrays(Tuple(blocks))...) do
        top = 0
        for line in lines
            left = 0
            for block in line
                result[top .+ (1:height(line)), left .+ (1:size(block, 2))] = block
                left += size(block, 2)
            end
            top += height(line)
        end
    end
    return result
end
