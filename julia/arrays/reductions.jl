# Reductions, and the other functions that work along dimensions.

# MXNet's axis for Julia's dimension `d`. Counting from the end needs no rank, so it suits graphs too.
function axis_of(d::Integer)
    d >= 1 || throw(ArgumentError("dimensions count from 1, so there is no dimension $d"))
    return -Int(d)
end

axes_of(dims) = unique!(Int[axis_of(d) for d in (dims...,)])

# The operator that reduces `dims`, which it keeps as ones, or for `:` everything to a vector of one
# element. Equal extremes share their gradient, so that it still sums to one.
@noinline function reducer(name::String, @nospecialize(dims))
    along = dims isa Colon ? (;) : (; axis = (axes_of(dims)...,), keepdims = true)
    return builtin((
        name,
        name in ("max", "min") ? (; along..., __share_ties__ = true) : along,
    ))
end

function reduce_dims(name::String, x::NDArray{T}, ::Colon) where {T}
    return reshape(reducer(name, :)(x)::NDVector{T}, ())
end

function reduce_dims(name::String, x::NDArray{T, N}, dims) where {T, N}
    own = Int[d for d in (dims...,) if d <= N]
    return isempty(own) ? copy(x) : reducer(name, own)(x)::NDArray{T, N}
end

widened(x::NDArray{T}) where {T} = T <: Integer ? as_ndarray(Int64, x) : x
floating(x::NDArray{T}) where {T} = as_ndarray(float(T), x)

# The type in which to work towards a result of type `T`. A `Float16` sum overflows at 65,504.
wide(::Type{T}) where {T} = T == Float16 ? Float32 : T

# `f` of the values of `x` as wide floats, in one step. The result is like `float.(x)`.
function widely(f::F, x::NDArray{T}) where {F, T}
    return one_step(() -> as_ndarray(float(T), f(as_ndarray(wide(float(T)), x))), x)
end

# `f(total)` for a root `f`. Its gradient at zero is zero, as that of `norm` is, and not infinite.
function root_of(f::F, total::NDArray{T}) where {F, T}
    return ifelse.(total .== 0, zero(T), f(ifelse.(total .== 0, one(T), total)))
end

# How many elements make each result.
reduced_count(x::NDArray, ::Colon) = length(x)
reduced_count(x::NDArray, dims) = prod(
    d -> d in dims ? size(x, d) : 1,
    1:ndims(x);
    init = 1,
)

function Base.sum(x::NDArray; dims = :, init = nothing)
    terms, total = widened(x), y -> fold("sum", +, y, dims, init)
    return terms === x ? total(x) : consuming(total, terms)
end

function Base.prod(x::NDArray{T}; dims = :, init = nothing) where {T}
    return fold("prod", *, T == Bool ? x : widened(x), dims, init)
end

fold(name::String, op, x::NDArray, dims, ::Nothing) = reduce_dims(name, x, dims)

# As in Base, the running value has the type that `init` promotes the elements to.
function fold(name::String, op, x::NDArray{T}, dims, init) where {T}
    R = promote_type(T, eltype(init))
    R <: AbstractFloat && R <: Element || return op.(init, reduce_dims(name, x, dims))
    total = reduce_dims(name, as_ndarray(T <: Integer ? Float64 : wide(R), x), dims)
    return as_ndarray(R, op.(init, total))
end

for (f, pick) in ((:maximum, :max), (:minimum, :min))
    @eval function Base.$f(x::NDArray; dims = :, init = nothing)
        if init !== nothing && reduced_count(x, dims) == 0
            T = promote_type(eltype(x), typeof(init))
            return fill!(similar(reduce_dims("prod", x, dims), T), init)
        end
        extreme = reduce_dims($(string(pick)), x, dims)
        return init === nothing ? extreme : $pick.(init, extreme)
    end
end

# Whether the engine finds the extremes of `x` sooner than Julia would in a copy.
function is_searchable(x::NDArray, dims)
    return length(x) > FEW_POSITIONS && (dims isa Colon || is_one_dimension(x, dims))
end

are_alike(a::NDArray, b::NDArray) = size(a) == size(b) && device(a) == device(b)

# `reduction(f.(arrays...))` as a number.
function tally(reduction::R, f::F, arrays::NDArray...) where {R, F}
    return one_step(() -> consuming(reduction, f.(arrays...)), arrays...)[]
end

function Base.:(==)(a::NDArray{T}, b::NDArray{T}) where {T}
    is_plain = is_searchable(a, :) && are_alike(a, b) && !is_followed((a, b))
    return is_plain ? tally(minimum, ==, a, b)::Bool : inspect_on_host(==, a, b)
end

const Question = Union{typeof(isnan), typeof(isinf), typeof(isfinite), typeof(iszero)}

for (f, reduction) in ((:any, :maximum), (:all, :minimum), (:count, :sum))
    @eval function Base.$f(x::NDArray{Bool}; options...)
        is_searchable(x, :) && isempty(options) || return count_on_host($f, x; options...)
        return $reduction(x)[]
    end
    @eval function Base.$f(question::Question, x::NDArray; options...)
        is_searchable(x, :) && isempty(options) && !is_tracked(x) ||
            return count_on_host($f, question, x; options...)
        return tally($reduction, question, x)
    end
end

function Base.extrema(x::NDArray; kwargs...)
    is_searchable(x, :) && !is_tracked(x) && isempty(kwargs) ||
        return compute_on_host(extrema, x; kwargs...)
    return map(getindex, one_step(() -> (minimum(x), maximum(x)), x))
end

for (locate, find, extreme) in (
        (:argmax, :findmax, :maximum),
        (:argmin, :findmin, :minimum),
    )
    @eval function Base.$locate(x::NDArray; dims = :)
        is_searchable(x, dims) || return inspect_on_host($locate, x; dims)
        return one_step(() -> indices_of(x, $extreme(x; dims), dims), x)
    end
    @eval function Base.$find(x::NDArray; dims = :)
        is_searchable(x, dims) && !is_tracked(x) || return compute_on_host($find, x; dims)
        return one_step(x) do
            best = $extreme(x; dims)
            at = indices_of(x, best, dims)
            return dims isa Colon ? best[] : read_values(best), at
        end
    end
end

# The index at which each lane of `x` along `dims` first has its element of `wanted`.
function indices_of(x::NDArray, wanted::NDArray, ::Colon)
    return keys(x)[only(first_equal(reshape(x, :), wanted, 1)) + 1]
end

function indices_of(x::NDArray, wanted::NDArray, d::Integer)
    offsets = first_equal(x, wanted, d)
    return [
        keys(x)[Base.setindex(Tuple(i), offsets[i] + 1, d)...]
        for i in CartesianIndices(offsets)
    ]
end

# How far along dimension `d` each lane of `x` first has its element of `wanted`, by `isequal`.
function first_equal(x::NDArray{T, N}, wanted::NDArray, d::Integer) where {T, N}
    hits = T <: AbstractFloat ?
        (x .== wanted) .& (signbit.(x) .== signbit.(wanted)) .| isnan.(x) :
        x .== wanted
    locate = builtin("_npi_argmax"; axis = axis_of(d), keepdims = true)
    return read_values(consuming(locate, hits)::NDArray{Int64, N})
end

Statistics.mean(x::ArrayOrGraph; dims = :) = reduce_dims("mean", floating(x), dims)

for f in (:(Base.sum), :(Base.prod), :(Base.maximum), :(Base.minimum), :(Statistics.mean))
    @eval function $f(g, x::ArrayOrGraph; kwargs...)
        terms = Broadcast.broadcasted(g, x)
        # Whoever has computed the terms already may still hold them.
        terms isa Broadcasted || return $f(Broadcast.materialize(terms); kwargs...)
        return consuming(y -> $f(y; kwargs...), Broadcast.materialize(terms))
    end
end

# `finish` of the variance, which is a wide float until then.
function spread(
    finish::F,
    x::NDArray{T};
    corrected::Bool = true,
    mean = nothing,
    dims = :,
) where {F, T}
    R = mean === nothing ? float(T) : promote_type(float(T), eltype(mean))
    return one_step(x, mean) do
        terms = as_ndarray(wide(R), x)
        centre = mean === nothing ? Statistics.mean(terms; dims) : mean
        squares = consuming(y -> sum(y; dims), abs2.(terms .- centre))
        as_ndarray(R, finish(squares ./ max(reduced_count(x, dims) - corrected, 0)))
    end
end

Statistics.var(x::NDArray; kwargs...) = spread(identity, x; kwargs...)
Statistics.std(x::NDArray; kwargs...) = spread(v -> root_of(v -> sqrt.(v), v), x; kwargs...)

function Base.cumsum(x::NDArray{T, N}; dims::Integer = N == 1 ? 1 : 0) where {T, N}
    dims >= 1 || throw(ArgumentError("cumsum needs `dims`, the dimension to sum along"))
    terms = widened(x)
    dims > N && return copy(terms)
    return operator("cumsum"; axis = axis_of(dims))(terms)::typeof(terms)
end

shifted(x::NDArray, dims) = x .- maximum(stop_gradient(x); dims)

is_one_dimension(x::NDArray, dims) = dims isa Integer && dims <= ndims(x)

"""
    softmax(x; dims = 1)

`exp.(x)`, scaled so that it sums to one along `dims`. Large values do not overflow.

```julia
softmax(NDArray(Float32[1 2; 3 4]))
```
"""
function softmax(a::ArrayOrGraph; dims = 1)
    x = floating(a)
    is_one_dimension(x, dims) &&
        return builtin("softmax"; axis = axis_of(dims))(x)::typeof(x)
    return widely(x) do x
        weights = exp.(shifted(x, dims))
        weights ./ sum(weights; dims)
    end
end

"""
    logsoftmax(x; dims = 1)

`log.(softmax(x; dims))`, computed so that it stays accurate where the softmax is tiny.

```julia
logsoftmax(NDArray(Float32[0, 1000]))
```
"""
function logsoftmax(a::ArrayOrGraph; dims = 1)
    x = floating(a)
    is_one_dimension(x, dims) &&
        return builtin("log_softmax"; axis = axis_of(dims))(x)::typeof(x)
    return widely(x) do x
        scores = shifted(x, dims)
        scores .- log.(sum(exp, scores; dims))
    end
end

"""
    onecold(x)

The one-based position of the largest value in each column of `x`, as an `NDArray` of `Int64` with
one dimension fewer.

```julia
onecold(NDArray([0.1 0.7; 0.9 0.3])) == [2, 1]
```
"""
function onecold(x::ArrayOrGraph)
    # `argmax` would give the position in the type of the scores, which may not hold it.
    positions = builtin("_npi_argmax"; axis = -1, keepdims = true)(x)::positions_type(x)
    return dropdims(positions; dims = 1) .+ 1
end

positions_type(::NDArray{<:Any, N}) where {N} = NDArray{Int64, N}
positions_type(x::Symbolic) = typeof(x)

# Like an operator, these copy a plain array in.
softmax(a::AbstractArray; dims = 1) = softmax(NDArray(a); dims)
logsoftmax(a::AbstractArray; dims = 1) = logsoftmax(NDArray(a); dims)
onecold(a::AbstractArray) = onecold(NDArray(a))

function Base.cumprod(x::NDArray{<:Union{Float32, Float64}}; options...)
    dims = get(options, :dims, ndims(x) == 1 ? 1 : 0)
    is_plain = keys(options) ⊆ (:dims,) && dims isa Integer && 1 <= dims <= ndims(x)
    is_plain && device(x) == cpu() && !is_tracked(x) ||
        return compute_on_host(cumprod, x; options...)
    return @queue cumprod(x, Int(dims))::typeof(x)
end
