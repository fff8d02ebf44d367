# Products of many matrices, and attention.

"""
    batched_mul(A, B)

The products `A[:, :, k...] * B[:, :, k...]` for each index `k` of the later dimensions. These
broadcast, so either factor may be one matrix.

```julia
size(batched_mul(NativeOps.randn(2, 5, 17), NativeOps.randn(5, 9, 17)))    # (2, 9, 17)
```
"""
batched_mul(A::Operand, B::Operand) = layer(:batched_mul, A, B)

"""
    dot_product_attention(q, k, v, [bias]; nheads = 1, mask = nothing, fdrop = identity) -> (y, α)

Attention of the queries `q`, of size `(features, q_len, batch...)`, to keys `k` and values `v`, of size
`(features, kv_len, batch...)`. The features are split into `nheads` runs, and `v` may have another
number of them. `y` has the features of `v` for each query.

The weights `α` have size `(kv_len, q_len, nheads, batch...)`. They are `fdrop` of the softmax of the
scaled products plus `bias`, without the keys where `mask` is false. `bias` and `mask` broadcast to
that size. A query that may see no key gets weights of zero.

```julia
x = NativeOps.randn(16, 10, 4)
causal = [key <= query for key in 1:10, query in 1:10]
y, α = dot_product_attention(x, x, x; nheads = 2, mask = causal, fdrop = α -> dropout(α, 0.1))
size(y), size(α)    # ((16, 10, 4), (10, 10, 2, 4))
```
"""
function dot_product_attention(
    q::Operand,
    k::Operand,
    v::Operand,
    bias::Optional = nothing;
    nheads::Integer = 1,
    mask::Optional = nothing,
    fdrop = identity,
)
    has = (; bias = bias !== nothing, mask = mask !== nothing)
    function attend()
        α = fdrop(layer(:attention_scores, q, k, bias, mask; nheads, has...))
        return layer(:attend, α, v), α
    end
    arrays = engine_arrays((q, k, v, bias, mask))
    return isempty(arrays) ? attend() : one_step(attend, arrays...)
end
