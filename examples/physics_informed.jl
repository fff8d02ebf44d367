# A physics-informed network. It learns the solution of the heat equation uₜ = κ uₓₓ on the unit square,
# with u = sin(πx) at t = 0 and u = 0 at both ends, from the equation alone.

using NativeOps, Random

const κ = 0.1
exact(x, t) = @. sin(π * x) * exp(-κ * π^2 * t)

# `x` and `t` are rows with a column for each point. The form of `u` meets the conditions at the edges.
function u(p, x, t)
    hidden = tanh.(p.wx .* x .+ p.wt .* t .+ p.b)
    return sin.(π .* x) .+ t .* x .* (1 .- x) .* (p.out * hidden)
end

# The points are independent, so the gradient of the sum holds the derivative at each.
derivative(f, x) = only(gradient(x -> sum(f(x)), x))

function loss(p, x, t)
    uₜ = derivative(t -> u(p, x, t), t)
    uₓₓ = derivative(x -> derivative(x -> u(p, x, t), x), x)
    return sum(abs2, uₜ .- κ .* uₓₓ) / length(x)
end

rng = Xoshiro(1)
draw(dims...) = NDArray(randn(rng, dims...))
params = (wx = draw(16), wt = draw(16), b = draw(16), out = NDArray(zeros(1, 16)))
x, t = NDArray(rand(rng, 1, 64)), NDArray(rand(rng, 1, 64))
optimiser = Adam(; lr = 0.03)
for step in 1:400
    (grads,) = gradient(p -> loss(p, x, t), params)
    update!(optimiser, params, grads)
end

xs, ts = rand(rng, 1, 1000), rand(rng, 1, 1000)
worst = maximum(abs, Array(u(params, NDArray(xs), NDArray(ts))) - exact(xs, ts))
println("the largest error at 1,000 new points is ", worst)
@assert worst < 0.01
