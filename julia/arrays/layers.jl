# Convolution, pooling, batch norm and dropout, under NNlib's names.

const Operand = Union{AbstractArray, Symbolic}

# A size for each of `rank` dimensions, in MXNet's order.
function window_sizes(what::Symbol, sizes, rank::Int)
    sizes isa Integer && return ntuple(Returns(Int(sizes)), rank)
    if length(sizes) != rank
        throw(ArgumentError("$what is $sizes, but must be one integer, or $rank of them"))
    end
    return reverse(map(Int, Tuple(sizes)))
end

# `pad` may also list the two ends of each dimension.
function pad_sizes(pad, rank::Int)
    length(pad) == 2rank || return window_sizes(:pad, pad, rank)
    ends = collect(Int, pad)
    if ends[1:2:end] != ends[2:2:end]
        advice = "use operator(\"Pad\") first"
        throw(ArgumentError("pad is $pad, but both ends must be padded alike; $advice"))
    end
    return window_sizes(:pad, ends[1:2:end], rank)
end

# The arrays with a common floating-point type. Graphs stay as they are.
function promote_floats(@nospecialize(xs...))
    any(x -> x isa Symbolic, xs) && return xs
    T = float(promote_type(map(eltype, xs)...))
    return map(x -> eltype(x) == T ? x : T.(x), xs)
end

function convolution_operator(weight::Dims, has_bias::Bool; stride, pad, dilation, groups)
    rank = length(weight) - 2
    if rank != 1 && rank != 2
        wanted = "(width, in, out) or (width, height, in, out)"
        throw(DimensionMismatch("conv: w has size $weight, but must have $wanted"))
    end
    return builtin(
        "Convolution";
        kernel = reverse(weight[1:rank]),
        num_filter = weight[end],
        num_group = groups,
        no_bias = !has_bias,
        stride = window_sizes(:stride, stride, rank),
        pad = pad_sizes(pad, rank),
        dilate = window_sizes(:dilation, dilation, rank),
    )
end

"""
    conv(x, w, [b]; stride = 1, pad = 0, dilation = 1, groups = 1)

The cross-correlation of images `x`, of size `(width, height, in, batch)`, with filters `w`, of size
`(width, height, in ÷ groups, out)`, plus the vector `b` with a bias for each filter. Leave out both
heights for one-dimensional signals. The filters are not flipped, as with NNlib's `flipped = true`.

`stride`, `pad` and `dilation` are one integer, or one for each dimension.

```julia
x, w = NativeOps.randn(28, 28, 3, 8), NativeOps.randn(3, 3, 3, 16)
size(conv(x, w; stride = 2, pad = 1))    # (14, 14, 16, 8)
```
"""
function conv(
    x::Operand,
    w::Operand,
    b::Union{Nothing, Operand} = nothing;
    stride = 1,
    pad = 0,
    dilation = 1,
    groups::Integer = 1,
)
    inputs = b === nothing ? promote_floats(x, w) : promote_floats(x, w, b)
    settings = (; stride, pad, dilation, groups)
    is_symbolic(conv, inputs, nothing) && return convolution_node(inputs, settings)
    return convolution_operator(size(w), b !== nothing; settings...)(inputs...)
end

opname(::typeof(conv)) = :conv

function pool(x::Operand, window, stride, pad; attributes...)
    if window isa Integer && x isa Symbolic
        throw(ArgumentError(
            "a Graph has no rank, so give the window as ($window, $window)",
        ))
    end
    rank = window isa Integer ? max(ndims(x) - 2, 1) : length(window)
    op = builtin(
        "Pooling";
        kernel = window_sizes(:window, window, rank),
        stride = window_sizes(:stride, stride, rank),
        pad = pad_sizes(pad, rank),
        attributes...,
    )
    return op(promote_floats(x)...)
end

"""
    maxpool(x, window; stride = window, pad = 0)

The maximum of each `window` of `x`, whose size is `(width, height, channels, batch)` or
`(width, channels, batch)`. The padding never wins. Of equal values, the first gets the gradient.

```julia
size(maxpool(NativeOps.randn(28, 28, 3, 8), (2, 2)))    # (14, 14, 3, 8)
```
"""
function maxpool(x::Operand, window; stride = window, pad = 0)
    return pool(x, window, stride, pad; pool_type = "max")
end

"""
    meanpool(x, window; stride = window, pad = 0, count_include_pad = true)

Like [`maxpool`](@ref), but with the mean of each window. The padding counts as zeros, or with
`count_include_pad = false` not at all.

```julia
x = NativeOps.randn(7, 7, 64, 8)
size(meanpool(x, size(x)[1:2]))    # (1, 1, 64, 8)
```
"""
function meanpool(
    x::Operand,
    window;
    stride = window,
    pad = 0,
    count_include_pad::Bool = true,
)
    return pool(x, window, stride, pad; pool_type = "avg", count_include_pad)
end

"""
    batchnorm(g, b, x, running_mean, running_var, momentum = 0.1; eps = 1e-5)

Normalises each channel of `x` (the last dimension but one), multiplies it by `g` and adds `b`.

In training, which is inside `gradient` or `with_training(f, true)`, the mean and the (uncorrected)
variance are the batch's, and the running ones move towards them by the fraction `momentum`, in
place. Otherwise the running ones are used.

```julia
g, b = NativeOps.ones(3), NativeOps.zeros(3)
running_mean, running_var = NativeOps.zeros(3), NativeOps.ones(3)
x = NativeOps.randn(28, 28, 3, 8)
gradient(g -> sum(batchnorm(g, b, x, running_mean, running_var)), g)
```
"""
function batchnorm(
    g::Operand,
    b::Operand,
    x::Operand,
    running_mean::ArrayOrGraph,
    running_var::ArrayOrGraph,
    momentum::Real = 0.1;
    eps::Real = 1.0e-5,
)
    kept = 1 - Float64(momentum)
    op = builtin("BatchNorm"; eps = Float64(eps), momentum = kept, fix_gamma = false)
    return op(x, g, b, running_mean, running_var)
end

"""
    dropout(x, p; dims = :)

In training, which is inside `gradient` or `with_training(f, true)`, sets each element to zero with
probability `p` and divides the others by `1 - p`. Otherwise it copies `x`.

With `dims`, choices are made only along those dimensions: `dims = (3, 4)` drops whole channels.

```julia
with_training(() -> dropout(NativeOps.ones(4, 2), 0.5), true)
```
"""
function dropout(x::Operand, p::Real; dims = :)
    if !(dims isa Colon) && x isa Symbolic
        advice = "use operator(\"Dropout\"; p, axes) with the axes that share a choice"
        throw(ArgumentError(
            "dropout: a Graph has no rank to find the other dims in; $advice",
        ))
    end
    axes = dims isa Colon ? Int[] : -setdiff(1:ndims(x), dims)
    return operator("Dropout"; p = Float64(p), axes)(promote_floats(x)...)
end
