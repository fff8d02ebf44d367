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
