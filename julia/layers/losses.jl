# Sums of exponentials, and the loss that is made of them.

"""
    NativeOps.logsumexp(x; dims = :)

`log.(sum(exp.(x); dims))`, without overflow.

```julia
NativeOps.logsumexp(NDArray([1000.0, -Inf]))[]    # 1000.0
```
"""
logsumexp(x::Operand; dims = :) = layer(:logsumexp, x; axis = own_axes(x, dims))

"""
    logitcrossentropy(ŷ, y; dims = 1, agg = mean)

`agg(-sum(y .* logsoftmax(ŷ; dims); dims))`: the cross-entropy of the scores `ŷ`, given one-hot labels or
probabilities `y` of the same size. A score of `-Inf` adds nothing where `y` is zero.

```julia
loss = logitcrossentropy(NativeOps.zeros(2, 3), (1:2) .== [1 2 2])
loss[] ≈ log(2)    # true
```
"""
function logitcrossentropy(ŷ::Operand, y::Operand; dims = 1, agg = Statistics.mean)
    return agg(layer(:logitcrossentropy, ŷ, y; axis = own_axes(ŷ, dims)))
end
