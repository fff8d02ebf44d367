# Differentiable copies whose elements come from other places: joined, repeated, turned or sorted.

Base.repeat(x::NDArray, counts::Integer...) = repeat(x; outer = counts)

function Base.repeat(x::NDArray{T}; inner = nothing, outer = nothing) where {T}
    # Base checks the counts, on an empty array.
    few(counts) = counts === nothing ? nothing : map(n -> min(n, one(n)), Tuple(counts))
    rank = ndims(repeat(trues(map(zero, size(x))); inner = few(inner), outer = few(outer)))
    count(counts, d) = counts === nothing ? 1 : Int(get(Tuple(counts), d, 1))
    # Each dimension becomes three, of which `x` fills the middle one.
    from = [n for d in 1:rank for n in (1, size(x, d), 1)]
    to = [n for d in 1:rank for n in (count(inner, d), size(x, d), count(outer, d))]
    dims = ntuple(d -> prod(to[(3d - 2):3d]), rank)
    return @queue repeat(x, from, to, dims)::NDArray{T, rank}
end

for Shifts in (Real, DimsInteger, AbstractVector{<:Integer})
    @eval Base.circshift(x::NDArray, shifts::$Shifts) = shift_round(x, (shifts...,))
end

function shift_round(x::NDArray{T, N}, shifts::Tuple) where {T, N}
    isempty(x) && return copy(x)
    length(shifts) <= N ||
        throw(ArgumentError("a $(summary(x)) cannot take $(length(shifts)) shifts"))
    function sources(d::Int)
        n, shift = size(x, d), Integer(get(shifts, d, 0))
        return mod(shift, n) == 0 ? (:) : circshift(1:n, Int(mod(shift, n)))
    end
    return N == 0 ? copy(x) : x[ntuple(sources, Val(N))...]::NDArray{T, N}
end

Base.rotl90(x::NDMatrix) = reverse(x'; dims = 1)
Base.rotr90(x::NDMatrix) = reverse(x'; dims = 2)
Base.rot180(x::NDMatrix) = reverse(x)

# Only a gradient needs the permutation, which takes several times as long as the sorting.
function sorted(x::NDArray; kwargs...)
    return one_step(x) do
        is_tracked(x) ? x[sortperm(x; kwargs...)] : compute_on_host(sort, x; kwargs...)
    end
end

for X in (NDArray, NDVector)
    @eval Base.sort(x::$X; kwargs...) = sorted(x; kwargs...)
    @eval Base.sort!(x::$X; kwargs...) = one_step(() -> copyto!(x, sort(x; kwargs...)), x)
end

# The dot expression for `x` with zeros wherever `keeps(row, column - k)` is false.
function triangle(keeps::F, x::NDMatrix{T}, k::Integer) where {F, T}
    m, n = size(x)
    is_kept = Broadcast.broadcasted(
        keeps,
        1:m,
        reshape((1:n) .- Int(clamp(k, -m, n)), 1, n),
    )
    return Broadcast.broadcasted(ifelse, is_kept, x, zero(T))
end

for (f, keeps) in ((:triu, :<=), (:tril, :>=))
    @eval LinearAlgebra.$(Symbol(f, :!))(x::NDMatrix, k::Integer) = x .= triangle(
        $keeps,
        x,
        k,
    )
    @eval function LinearAlgebra.$f(x::NDMatrix, k::Integer = 0)
        return Broadcast.materialize(triangle($keeps, x, k))::typeof(x)
    end
end

# Base joins arrays by copying each into a new one that is like the first.
const Leading = Union{NDVector, NDMatrix, Row}

# `arrays` joined along `dim` in one call, or `nothing` unless they are alike and fit together. They
# are stacked if `dim` is new, or follows their last.
function join_alike(T::Type, dim, @nospecialize(arrays), is_new::Bool = false)
    x = isempty(arrays) || !(dim isa Integer) ? nothing : first(arrays)
    x isa NDArray{T} && 1 <= dim <= ndims(x) + 1 && ndims(x) > 0 || return nothing
    stacks = is_new || dim > ndims(x)
    others(a) = stacks ? size(a) : Base.setindex(size(a), 0, dim)
    is_alike(a) = typeof(a) === typeof(x) && !isempty(a) && others(a) == others(x)
    all(a -> is_alike(a) && device(a) == device(x), arrays) || return nothing
    op = stacks ?
        builtin("stack"; axis = ndims(x) + 1 - dim, num_args = length(arrays)) :
        builtin("Concat"; dim = ndims(x) - dim, num_args = length(arrays))
    return @queue invoke(operator_handle(op), arrays)::NDArray
end

for (dim, (f, short)) in enumerate(((:typed_vcat, :vcat), (:typed_hcat, :hcat)))
    @eval function $f(::Type{T}, x::Leading, rest::AbstractVecOrMat...) where {T}
        joined = join_alike(T, $dim, (x, rest...))
        joined === nothing || return joined::NDArray{T, max($dim, ndims(x))}
        join() = invoke($f, Tuple{Type{T}, Vararg{AbstractVecOrMat}}, T, x, rest...)
        return one_step(join, engine_arrays((x, rest...))...)
    end
    @eval function Base.reduce(::typeof($short), xs::Vector{<:Union{NDVector, NDMatrix}})
        general = Tuple{typeof($short), AbstractVector{<:AbstractVecOrMat}}
        return @something(
            join_alike(isempty(xs) ? Any : eltype(xs[1]), $dim, xs),
            one_step(() -> invoke(reduce, general, $short, xs), xs...),
        )
    end
end

function Base.cat(x::NDArray{T}, rest...; dims) where {T}
    joined = join_alike(T, dims, (x, rest...))
    joined === nothing || return joined
    join() = invoke(cat, Tuple{Vararg{Any}}, x, rest...; dims)
    return one_step(join, engine_arrays((x, rest...))...)
end

function Base.stack(xs::Vector{NDArray{T, N}}; dims = :) where {T, N}
    return @something(
        join_alike(T, dims isa Colon ? N + 1 : dims, xs, true),
        one_step(() -> invoke(stack, Tuple{Any}, xs; dims), xs...),
    )::NDArray{T, N + 1}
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
