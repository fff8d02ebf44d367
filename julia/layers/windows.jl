# Convolution and pooling.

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

# A transposed convolution is one that has an `outpad`.
convolution_name(settings) = haskey(settings, :outpad) ? :conv_transpose : :conv

function convolution_operator(weight::Dims, has_bias::Bool, settings::NamedTuple)
    (; stride, pad, dilation, groups), rank = settings, length(weight) - 2
    if !(1 <= rank <= 3)
        wanted = "one to three dimensions for the kernel, and two for the channels"
        throw(DimensionMismatch(
            "$(convolution_name(settings)): w has size $weight, but must have $wanted",
        ))
    end
    shared = (;
        kernel = reverse(weight[1:rank]),
        num_group = groups,
        no_bias = !has_bias,
        stride = window_sizes(:stride, stride, rank),
        pad = pad_sizes(pad, rank),
        dilate = window_sizes(:dilation, dilation, rank),
    )
    haskey(settings, :outpad) ||
        return builtin("Convolution"; num_filter = weight[end], shared...)
    adj = window_sizes(:outpad, settings.outpad, rank)
    if any(adj .>= max.(shared.stride, 1))
        throw(ArgumentError(
            "conv_transpose: outpad is $(settings.outpad), but must be less than the stride",
        ))
    end
    return builtin("Deconvolution"; num_filter = weight[end - 1] * groups, adj, shared...)
end

function convolve(x::Operand, w::Operand, b::Optional, settings::NamedTuple)
    inputs = b === nothing ? promote_floats(x, w) : promote_floats(x, w, b)
    is_symbolic(convolution_name(settings), inputs, nothing) &&
        return convolution_node(inputs, settings)
    return convolution_operator(size(w), b !== nothing, settings)(inputs...)
end

"""
    conv(x, w, [b]; stride = 1, pad = 0, dilation = 1, groups = 1)

The cross-correlation of images `x`, of size `(width, height, in, batch)`, with filters `w`, of size
`(width, height, in ÷ groups, out)`, plus the vector `b` with a bias for each filter. Leave out both
heights for signals, or add a depth after them for volumes. The filters are not flipped, as with
NNlib's `flipped = true`.

`stride`, `pad` and `dilation` are one integer, or one for each dimension.

```julia
x, w = NativeOps.randn(28, 28, 3, 8), NativeOps.randn(3, 3, 3, 16)
size(conv(x, w; stride = 2, pad = 1))    # (14, 14, 16, 8)
```
"""
function conv(
    x::Operand,
    w::Operand,
    b::Optional = nothing;
    stride = 1,
    pad = 0,
    dilation = 1,
    groups::Integer = 1,
)
    return convolve(x, w, b, (; stride, pad, dilation, groups))
end

"""
    conv_transpose(x, w, [b]; stride = 1, pad = 0, outpad = 0, dilation = 1, groups = 1)

The transpose of [`conv`](@ref) with the same `w` and keywords, plus the vector `b` with a bias for each
channel of the result. So `w` has size `(width, height, out ÷ groups, in)`, as in Flux's
`ConvTranspose`, but is not flipped. `outpad` lengthens the result at its far ends, by less than `stride`.

```julia
x, w = NativeOps.randn(14, 14, 16, 8), NativeOps.randn(3, 3, 5, 16)
size(conv_transpose(x, w; stride = 2, pad = 1, outpad = 1))    # (28, 28, 5, 8)
```
"""
function conv_transpose(
    x::Operand,
    w::Operand,
    b::Optional = nothing;
    stride = 1,
    pad = 0,
    outpad = 0,
    dilation = 1,
    groups::Integer = 1,
)
    return convolve(x, w, b, (; stride, pad, outpad, dilation, groups))
end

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

The maximum of each `window` of `x`, which has one to three dimensions before those of the channels and
the batch. The padding never wins. Of equal values, the first gets the gradient.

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
