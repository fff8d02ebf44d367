# The stream from which random operators take their seeds.

"""
    NativeOps.seed!(seed::Integer)
    NativeOps.seed!(state)

Make random arrays, dropout and each callback's `ctx.rng` reproducible from here on. The second form
goes back to a [`NativeOps.random_state`](@ref).

```julia
NativeOps.seed!(1)
```
"""
seed!(seed::Integer) = @native seed(seed % UInt64)::Nothing

function seed!(state::AbstractVector)
    if !(eltype(state) === Int64 && length(state) == 2)
        throw(ArgumentError(
            "seed! takes an integer or what NativeOps.random_state() gave, not a $(summary(state))",
        ))
    end
    return @native restore_random_state(Tuple(Array(state)))::Nothing
end

"""
    NativeOps.random_state()

The state that decides all later random arrays, dropout masks and `ctx.rng`s, as a vector that
[`save_arrays`](@ref) can hold. [`NativeOps.seed!`](@ref)`(state)` restores it. Julia's own generator,
which `rand` and `shuffle` use, is no part of it.

```julia
state = NativeOps.random_state()
x = NativeOps.rand(3)
NativeOps.seed!(state)
NativeOps.rand(3) == x    # true
```
"""
random_state() = Vector{Int64}(@native random_state()::Vector{Any})
