# Functions of Base and Statistics under a gradient. `followed.jl` tells when a `queued` method is called.

## Base

const Joining = Union{typeof(vcat), typeof(hcat)}

function as_block(a, rest::Tuple, rank::Int)
    return on_engine(
        a isa Number ? fill(a, ntuple(Returns(1), rank)) : a,
        first(engine_arrays(rest)),
    )
end

queued(f::Joining, a, rest...) = f(as_block(a, rest, 1), rest...)
queued(::typeof(hvcat), rows::Dims, a, rest...) = hvcat(rows, as_block(a, rest, 2), rest...)

for f in (
        sum,
        cumsum,
        sort,
        LinearAlgebra.norm,
        Statistics.mean,
        Statistics.var,
        Statistics.std,
    )
    @eval queued(::typeof($f), a::AbstractArray, rest...; kwargs...) = $f(
        on_engine(a),
        rest...;
        kwargs...,
    )
end

function queued(::typeof(cumprod), a::AbstractArray; dims::Integer = ndims(a) == 1 ? 1 : 0)
    dims >= 1 ||
        throw(ArgumentError("cumprod needs `dims`, the dimension to multiply along"))
    x = on_engine(a)
    (size(x, dims) < 2 || isempty(x)) && return copy(x)
    factors = reshape(copy(x), prod(size(x)[1:(dims - 1)]), size(x, dims), :)
    terms = zero(factors)
    terms[:, 1, :] = view(factors, :, 1, :)
    return reshape(
        copy(@queue recurrence(terms, view(factors, :, 2:size(x, dims), :))::NDArray),
        size(x),
    )
end

for (op, f) in ((+, cumsum), (*, cumprod))
    @eval function queued(::typeof(accumulate), ::typeof($op), a; dims = nothing)
        return dims === nothing ? reshape($f(vec(on_engine(a))), size(a)) : $f(a; dims)
    end
end

const REDUCTIONS = IdDict{Any, Any}(
    (+) => sum,
    add_sum => sum,
    (*) => prod,
    mul_prod => prod,
    max => maximum,
    min => minimum,
)

function queued(::typeof(mapreduce), f, op, a::AbstractArray; dims = :, init = nothing)
    x = f.(on_engine(a))
    haskey(REDUCTIONS, op) && return REDUCTIONS[op](x; dims, init)
    # Any other function takes a call for each slice.
    dims isa Colon && return fold_slices(op, x, init)
    kept = ntuple(d -> d in dims ? (1:1) : (:), ndims(x))
    corners = CartesianIndices(ntuple(d -> d in dims ? size(x, d) : 1, ndims(x)))
    slice(corner) = x[map((k, i) -> k isa Colon ? k : (i:i), kept, Tuple(corner))...]
    return fold_slices(op, Iterators.map(slice, corners), init)
end

fold_slices(op, slices, init) = foldl((a, b) -> op.(a, b), slices; init)
fold_slices(op, slices, ::Nothing) = foldl((a, b) -> op.(a, b), slices)

queued(::typeof(extrema), a::AbstractArray) = (minimum(a), maximum(a))

for (f, locate) in ((findmax, argmax), (findmin, argmin))
    @eval queued(::typeof($f), a::AbstractArray; dims = :) = (
        at = $locate(a; dims);
        (a[at], at)
    )
end

queued(::typeof(filter), f, a::AbstractArray) = (x = vec(on_engine(a)); x[findall(f, x)])

function queued(::typeof(kron), a::AbstractVecOrMat, b::AbstractVecOrMat)
    (m, n), (p, q) = (size(a, 1), size(a, 2)), (size(b, 1), size(b, 2))
    products = reshape(on_engine(a, b), 1, m, 1, n) .* reshape(on_engine(b, a), p, 1, q, 1)
    return ndims(a) == ndims(b) == 1 ? vec(products) : reshape(products, m * p, n * q)
end

## Statistics

function queued(
    ::typeof(Statistics.median),
    a::AbstractArray;
    dims::Union{Colon, Integer} = :,
)
    x, d = dims isa Colon ? (vec(on_engine(a)), 1) : (on_engine(a), dims)
    n = size(x, d)
    n > 0 || throw(ArgumentError("an empty array has no median"))
    ordered = ndims(x) == 1 ? sort(x) : sort(x; dims = d)
    middle = Statistics.mean(selectdim(ordered, d, cld(n, 2):(n ÷ 2 + 1)); dims)
    # A `NaN` sorts last, and spreads to the result.
    top = maximum(stop_gradient(x); dims)
    return ifelse.(isnan.(top), top, middle)
end

for (f, g) in ((:varm, :var), (:stdm, :std))
    @eval function queued(::typeof(Statistics.$f), a::AbstractArray, mean; kwargs...)
        return Statistics.$g(on_engine(a, mean); mean, kwargs...)
    end
end

# The observations of each variable as a column, less their mean.
function centred(a::AbstractVecOrMat, like, dims::Integer)
    dims in (1, 2) ||
        throw(ArgumentError("the observations lie along dimension 1 or 2, not $dims"))
    x = floating(on_engine(a, like))
    columns = x isa NDVector ? reshape(x, :, 1) : dims == 1 ? x : x'
    return columns .- Statistics.mean(columns; dims = 1)
end

function pairwise(scale, a::AbstractVecOrMat, b::AbstractVecOrMat, dims::Integer)
    x = scale(centred(a, b, dims))
    products = x' * (a === b ? x : scale(centred(b, a, dims)))
    return ndims(a) == ndims(b) == 1 ? reshape(products, ()) : products
end

function queued(::typeof(Statistics.cov), a, b = a; dims = 1, corrected::Bool = true)
    return pairwise(identity, a, b, dims) ./ (size(a, ndims(a) == 1 ? 1 : dims) - corrected)
end

function queued(::typeof(Statistics.cor), a, b = a; dims = 1)
    return pairwise(x -> x ./ reduce_dims("norm", x, 1), a, b, dims)
end
