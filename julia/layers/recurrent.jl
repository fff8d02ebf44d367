# Recurrent layers, with the weights of Flux's.

"""
    lstm(x, Wi, Wh, [b]; state = nothing) -> (y, (h, c))

Runs a long short-term memory over `x`, of size `(in, length, batch)` or `(in, length)`. `y` has the
output of every step, and `h` and `c` are the last output and cell. `state` is such a pair to start from,
of size `(out, batch)` or `(out,)` each, and is zero by default.

The gates are `Wi * x .+ Wh * h .+ b`. As in Flux and PyTorch, the `4out` rows are those of the input
gate, the forget gate, the candidate and the output gate.

```julia
x, Wi, Wh = NativeOps.randn(3, 10, 8), NativeOps.randn(20, 3), NativeOps.randn(20, 5)
y, state = lstm(x, Wi, Wh)
more, (h, c) = lstm(x, Wi, Wh; state)
size(more), size(h)    # ((5, 10, 8), (5, 8))
```
"""
function lstm(
    x::Operand,
    Wi::Operand,
    Wh::Operand,
    b::Optional = nothing;
    state::Union{Nothing, Tuple{Operand, Operand}} = nothing,
)
    y, h, c = recur(:lstm, x, Wi, Wh, b, something(state, ())...)
    return y, (h, c)
end

"""
    gru(x, Wi, Wh, [b]; state = nothing) -> (y, h)

Like [`lstm`](@ref), for a gated recurrent unit, whose state is its last output alone. The `3out` rows of
the weights are those of the reset gate `r`, the update gate `z` and the candidate `n`. As in Flux's
`GRU`, `n` is `tanh.(Wi * x .+ r .* (Wh * h) .+ b)`, and the next output is `(1 .- z) .* n .+ z .* h`.

```julia
x, Wi, Wh = NativeOps.randn(3, 10, 8), NativeOps.randn(15, 3), NativeOps.randn(15, 5)
y, h = gru(x, Wi, Wh)
h == y[:, end, :]    # true
```
"""
function gru(
    x::Operand,
    Wi::Operand,
    Wh::Operand,
    b::Optional = nothing;
    state::Optional = nothing,
)
    y, h = recur(:gru, x, Wi, Wh, b, state)
    return y, h
end

function recur(name::Symbol, x, Wi, Wh, b, state...)
    has = (; bias = b !== nothing, state = any(!isnothing, state))
    return layer(name, x, Wi, Wh, b, state...; has...)
end
