# The layers that normalise, and dropout.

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
    layernorm(g, b, x; dims = 1, eps = 1e-5)

Gives `x` the mean 0 and the (uncorrected) variance 1 along `dims`, multiplies it by `g` and adds `b`.
These two broadcast to the size of `x`, and either may be `nothing`. `eps` is added to the variance.

```julia
y = layernorm(nothing, NDArray([10.0, 20.0]), NDArray([1.0 5.0; 3.0 2.0]); eps = 0)
Array(y)    # [9.0 11.0; 21.0 19.0]
```
"""
function layernorm(g::Optional, b::Optional, x::Operand; dims = 1, eps::Real = 1.0e-5)
    return normalised(:layernorm, g, b, x; axis = own_axes(x, dims), eps = Float64(eps))
end

"""
    groupnorm(g, b, x, groups; eps = 1e-5)

Splits the channels of `x` (the last dimension but one) into `groups` runs, and normalises each run of
each sample as [`layernorm`](@ref) does. `g` and `b` have a number for each channel, or are `nothing`.

```julia
g, b, x = NativeOps.ones(6), NativeOps.zeros(6), NativeOps.randn(28, 28, 6, 8)
size(groupnorm(g, b, x, 3))    # (28, 28, 6, 8)
```
"""
function groupnorm(
    g::Optional,
    b::Optional,
    x::Operand,
    groups::Integer;
    eps::Real = 1.0e-5,
)
    return normalised(:groupnorm, g, b, x; groups, eps = Float64(eps))
end

function normalised(name::Symbol, g::Optional, b::Optional, x::Operand; attributes...)
    return layer(name, x, g, b; gamma = g !== nothing, beta = b !== nothing, attributes...)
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
