# Fits the four rates of a predator-prey model to noisy counts. The solver is an ordinary Runge-Kutta
# loop in an operator that has only a `forward`.

using NativeOps, Random

# Gives the two populations after each of `steps` steps of length `dt`.
struct LotkaVolterra <: NativeOp
    dt::Float64
    steps::Int
end

NativeOps.list_arguments(::LotkaVolterra) = ["rates", "start"]
NativeOps.infer_shape(op::LotkaVolterra, _) = ([(4,), (2,)], [(2, op.steps)])

function NativeOps.forward(op::LotkaVolterra, (rates, start), (path,))
    α, β, γ, δ = rates
    change((prey, hunters)) = (
        α * prey - β * prey * hunters,
        δ * prey * hunters - γ * hunters,
    )
    u, h = (start[1], start[2]), op.dt
    for step in 1:op.steps
        k1 = change(u)
        k2 = change(u .+ h / 2 .* k1)
        k3 = change(u .+ h / 2 .* k2)
        k4 = change(u .+ h .* k3)
        u = u .+ h / 6 .* (k1 .+ 2 .* k2 .+ 2 .* k3 .+ k4)
        path[:, step] .= u
    end
    return nothing
end

solver, start, truth = LotkaVolterra(0.05, 60), NDArray([1.0, 1.0]), [1.5, 1.0, 3.0, 1.0]
counts = solver(truth, start) .+ 0.02 .* NDArray(randn(Xoshiro(1), 2, 60))

rates, optimiser = NDArray([1.0, 1.2, 2.0, 0.8]), Adam(; lr = 0.05)
for step in 1:600
    (grad,) = gradient(rates -> sum(abs2, solver(rates, start) .- counts), rates)
    update!(optimiser, rates, grad)
end

println(
    "the fitted rates are ",
    round.(Array(rates); digits = 3),
    ", and the true ones ",
    truth,
)
@assert isapprox(Array(rates), truth; rtol = 0.02)
