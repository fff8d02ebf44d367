"""
    check_gradient(op, xs...)

Compare the gradient of `op`, an operator or any function of `NDArray`s, with finite differences at
`xs`. Returns `true`, or throws an error that names the input and its worst element. It also fails an
operator that changes its inputs.

It works on copies, in `Float64` if the operator accepts that, and calls the operator twice for each
element, so keep `xs` small and away from kinks.

```julia
square = FunctionOp(x -> x .^ 2; backward = (dy, y, x) -> 2 .* x .* dy)
check_gradient(square, randn(3, 2))
```
"""
function check_gradient(op, xs::Union{AbstractArray, Number}...)
    index = findfirst(x -> unwrapped(x) isa NDArray, xs)
    target = index === nothing ? cpu() : device(xs[index])
    given = Array[x isa Number ? fill(x) : Array(x) for x in xs]
    widened = Array[eltype(x) <: AbstractFloat ? Array{Float64}(x) : x for x in given]
    problem = GradientProblem(op, widened, target)
    if map(eltype, widened) != map(eltype, given) && !can_evaluate(problem)
        problem = GradientProblem(op, given, target)
    end
    compare_gradients(problem)
    return true
end

struct GradientProblem
    op::Any
    inputs::Vector{Array}
    device::Device
end

function can_evaluate(problem::GradientProblem)
    try
        evaluate(problem)
        return true
    catch e
        e isa InterruptException && rethrow()
        return false
    end
end

arrays(problem::GradientProblem) = Any[
    NDArray(x; device = problem.device)
    for x in problem.inputs
]

# Every evaluation draws the same random numbers.
outputs(problem::GradientProblem, xs) = with_context(
    () -> array_leaves(problem.op(xs...)),
    true,
    0,
)

evaluate(problem::GradientProblem) = Array[
    Array(y)
    for y in outputs(problem, arrays(problem))
]

function problem_names(problem::GradientProblem)
    op, count = problem.op, length(problem.inputs)
    op isa NativeOp && return string(opname(op)), input_names(op, count)
    op isa Operator && return op.name, [list_arguments(op); list_auxiliary_states(op)]
    return string(op), ["x$index" for index in 1:count]
end

function compare_gradients(problem::GradientProblem)
    xs = arrays(problem)
    ys, back = pullback((xs...) -> outputs(problem, xs), xs...)
    rng = Random.Xoshiro(0)
    weight(T, dims) = map(u -> T(u < 0.5 ? u - 1 : u), Base.rand(rng, Float64, dims))
    weights = Any[
        eltype(y) <: AbstractFloat ? weight(eltype(y), size(y)) : nothing
        for y in ys
    ]
    grads = back(weights)
    name, names = problem_names(problem)
    precision = maximum(
        x -> eltype(x) <: AbstractFloat ? Float64(eps(eltype(x))) : 0.0,
        [xs; ys],
    )
    states = problem.op isa Union{NativeOp, Operator} ?
        length(list_auxiliary_states(problem.op)) :
        0
    analytic = Any[grad === nothing ? nothing : Array(grad) for grad in grads]
    for (index, grad) in enumerate(analytic[1:(end - states)])
        input = "input $index ($(names[index]))"
        if !isequal(Array(xs[index]), problem.inputs[index])
            error(
                "check_gradient: $name changed its $input; inputs are read-only, so work on a copy",
            )
        end
        grad === nothing && continue
        wrong = worst_element(problem, weights, index, grad, precision)
        wrong === nothing && continue
        at, numeric = wrong
        error(
            "check_gradient: the gradient of $name by $input is wrong. At element " *
                "[$(join(Tuple(at), ", "))] backward gives $(grad[at]), and finite differences $numeric",
        )
    end
    return nothing
end

# The central difference of the weighted outputs by one element, and how much rounding may add to it.
function difference(
    problem::GradientProblem,
    weights::Vector{Any},
    x::Array,
    at,
    step::Float64,
)
    original = x[at]
    sides = map((1, -1)) do sign
        x[at] = original + sign * step * max(abs(original), 1)
        Float64(x[at]), evaluate(problem)
    end
    x[at] = original
    (high, above), (low, below) = sides
    if !all((
            w === nothing || size(w) == size(a) == size(b)
            for (w, a, b) in zip(weights, above, below)
        ))
        throw(ArgumentError(
            "check_gradient: the size of an output changes near the input value $original, so " *
                "there is no derivative there; check at another point",
        ))
    end
    change, magnitude = 0.0, 0.0
    for (w, a, b) in zip(weights, above, below), i in eachindex(a)
        if w !== nothing && !isequal(a[i], b[i])
            change += w[i] * (Float64(a[i]) - Float64(b[i]))
            magnitude += abs(w[i] * Float64(a[i]))
        end
    end
    return change / (high - low), magnitude / (high - low)
end

# The element of input `index` that is furthest outside the tolerance, with its finite difference.
function worst_element(
    problem::GradientProblem,
    weights,
    index::Int,
    grad::Array,
    precision::Float64,
)
    worst, found = 1.0, nothing
    # An operator may round to Float32 inside, which only a longer step can see past.
    precisions = precision < eps(Float32) ?
        (precision, Float64(eps(Float32))) :
        (precision,)
    scale = maximum(abs, filter(isfinite, vec(grad)); init = 0.0)
    for at in CartesianIndices(grad)
        excess, numeric = Inf, NaN
        for unit in precisions
            estimate, magnitude = difference(
                problem,
                weights,
                problem.inputs[index],
                at,
                cbrt(unit) / 4,
            )
            relative = max(sqrt(unit), 1.0e-6) * 2
            tolerance = relative * (abs(estimate) + scale / 10) +
                4 * unit * magnitude +
                floatmin()
            ratio = abs(grad[at] - estimate) / tolerance
            unit == precision && (numeric = estimate)
            excess = min(excess, isnan(ratio) ? Inf : ratio)
            excess <= 1 && break
        end
        if excess > 1 && (found === nothing || !(abs(grad[at] - numeric) <= worst))
            worst, found = abs(grad[at] - numeric), (at, numeric)
            isnan(worst) && break
        end
    end
    return found
end
