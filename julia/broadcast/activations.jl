"""
    relu(x)

Zero if `x` is negative, and otherwise `x`. Given an array or a graph, it applies to each element.

```julia
Array(relu.(NDArray([-1.0, 2.0]) .+ 0.5))    # [0.0, 2.5]
```
"""
relu(x::Real) = ifelse(x < 0, zero(x), x)
relu(x::Union{AbstractArray, Symbolic}) = relu.(x)

"""
    sigmoid(x)

`1 / (1 + exp(-x))`, without overflow. Given an array or a graph, it applies to each element.

```julia
Array(sigmoid.(NDArray([0.0, 1000.0])))    # [0.5, 1.0]
```
"""
function sigmoid(x::Real)
    tail = exp(x < 0 ? x : -x)
    return (x < 0 ? tail : one(tail)) / (1 + tail)
end

sigmoid(x::Integer) = sigmoid(float(x))
sigmoid(x::Float16) = Float16(sigmoid(Float32(x)))
sigmoid(x::Union{AbstractArray, Symbolic}) = sigmoid.(x)

"""
    gelu(x)

`x / 2 * (1 + tanh(√(2 / π) * (x + 0.044715x^3)))`, which is NNlib's approximation of the Gaussian error
linear unit. Given an array or a graph, it applies to each element.

```julia
Array(gelu.(NDArray([0.0, 100.0])))    # [0.0, 100.0]
```
"""
function gelu(x::Real)
    # This form keeps its precision for negative `x`.
    return x * sigmoid(oftype(x, √(8 / π)) * (x + oftype(x, 0.044715) * x * x * x))
end

"""
    swish(x)

`x * sigmoid(x)`. Given an array or a graph, it applies to each element.

```julia
Array(swish.(NDArray([0.0, 100.0])))    # [0.0, 100.0]
```
"""
swish(x::Real) = x * sigmoid(x)

"""
    NativeOps.softplus(x)

`log(1 + exp(x))`, without overflow. Given an array or a graph, it applies to each element.

```julia
Array(NativeOps.softplus.(NDArray([-1000.0, 1000.0])))    # [0.0, 1000.0]
```
"""
softplus(x::Real) = x < 0 ? log1p(exp(x)) : x + log1p(exp(-x))

for f in (:gelu, :swish, :softplus)
    @eval $f(x::Union{Integer, Rational, AbstractIrrational}) = $f(float(x))
    @eval $f(x::Float16) = Float16($f(Float32(x)))
    @eval $f(x::Union{AbstractArray, Symbolic}) = $f.(x)
end

"""
    leakyrelu(x, a = 0.01)

`x` if it is positive, and otherwise `a * x`, in the type of `float(x)`. Given an array or a graph, it
applies to each element.

```julia
Array(leakyrelu.(NDArray([-2.0, 2.0]), 0.25))    # [-0.5, 2.0]
```
"""
function leakyrelu(x::Real, a::Real = 0.01)
    # A slope that is being differentiated cannot become a plain float.
    scaled = (a isa PlainReal ? oftype(float(x), a) : a) * float(x)
    return x > 0 ? oftype(scaled, x) : scaled
end

leakyrelu(x::Union{AbstractArray, Symbolic}, a = 0.01) = leakyrelu.(x, a)

const BLOCK_GRAD = Operator("BlockGrad", [], Ref(Handle(C_NULL)))

"""
    stop_gradient(x)

The values of `x`, as a constant to any gradient that is being taken.

```julia
(dx,) = gradient(x -> sum(x .* stop_gradient(x)), NDArray([1.0, 2.0]))
Array(dx)    # [1.0, 2.0]
```
"""
stop_gradient(x::ArrayOrGraph) = BLOCK_GRAD(x)::typeof(x)
stop_gradient(x::Union{Number, StridedArray{<:Number}}) = x
