# Gradients that nobody wrote: those of a `forward` alone, and those of higher order.

using Printf: @sprintf
using LinearAlgebra
using Random: randn!

include("../support/callback.jl")
include("../support/errors.jl")

# An operator with no backward, whose `forward` is `fill(ctx, outputs..., inputs...)`.
struct Alone{U} <: NativeOp
    fill::Any
    inputs::Int
    shapes::Any
end

Alone{U}(fill) where {U} = Alone{U}(fill, 1, s -> [s[1]])
Alone(args...) = Alone{false}(args...)

NativeOps.uses_ndarrays(::Alone{U}) where {U} = U
NativeOps.list_arguments(op::Alone) = ["x$i" for i in 1:op.inputs]
NativeOps.list_outputs(op::Alone) = [
    "y$i"
    for i in eachindex(op.shapes(fill((), op.inputs)))
]
NativeOps.infer_shape(op::Alone, in_shapes) = (in_shapes, op.shapes(in_shapes))
NativeOps.forward(op::Alone, ctx, xs, ys) = (op.fill(ctx, ys..., xs...); nothing)

scalar(f, inputs = 1) = Alone((_, y, xs...) -> y[] = f(xs...), inputs, _ -> [()])

struct Smooth <: NativeOp
    rate::Float64
end

function NativeOps.forward(op::Smooth, (x,), (y,))
    y[1] = x[1]
    for i in 2:length(x)
        y[i] = op.rate * x[i] + (1 - op.rate) * y[i - 1]
    end
    return nothing
end

const x = NDArray([0.5, 0.25, 0.75])

gradient_of(op, at = x) = only(gradient(a -> sum(op(a)), at))
slope(f) = a -> only(gradient(b -> sum(sin, f(b)), a))
refusal(op, at = x) = failure(gradient_of(op, at)).cause

@testset "a forward is enough" begin
    J = [1 0 0; 0.7 0.3 0; 0.49 0.21 0.3]
    loss(a) = sum(abs2, Smooth(0.3)(a))
    @test Array(gradient(loss, x)[1]) ≈ 2J' * J * Array(x)
    @test Array(NativeOps.hessian(loss, x)) ≈ 2J' * J
    for T in (Float32, Float16)
        dx = gradient_of(Smooth(0.3), NDArray{T}(x))
        @test eltype(dx) == T && Array(dx) ≈ T.(vec(sum(J; dims = 1)))
    end
    net = Smooth(0.3)(Variable(:data))
    @test Array(gradient_of(data -> net((;); data))) ≈ vec(sum(J; dims = 1))
    @test check_gradient(FunctionOp(a -> accumulate(hypot, a)), x)
    @test size(gradient_of(Alone((_, y, a) -> y .= a), NDArray(zeros(0)))) == (0,)

    several = Alone(3, s -> [s[1], ()]) do _, y, total, a, b, picks
        kept = similar(y)
        for i in eachindex(a)
            kept[i] = a[i] > 0.4 ? a[i] * b[picks[i]] : -a[i]^2
        end
        y .= sort!(kept)
        while total[] < 2
            total[] += abs(b[1])
        end
    end
    @test check_gradient(several, x, [0.3, -0.9], [2, 1, 1])
    @test check_gradient(a -> several(a, [0.3, -0.9], [2, 1, 1])[1], x)
end

@testset "scalar functions" begin
    functions = Any[
        cbrt,
        exp2,
        exp10,
        expm1,
        log1p,
        log2,
        tan,
        asin,
        atanh,
        sinpi,
        sind,
        sinc,
        inv,
        relu,
        sigmoid,
        v -> v^2 + v^3 + v^5 + v^-2 + v^2.5 + 2^v + ℯ^v + v^(1 // 3) + v^v,
        v -> π * v +
            v * 1 // 2 +
            true * v +
            muladd(v, v, v) +
            fma(v, 2, v) +
            evalpoly(v, (1, 2, 3)),
        v -> hypot(v, 2) +
            atan(v, 2) +
            log(2, v) +
            sum(sincos(v)) +
            mod(v, 0.2) +
            rem(1.1, v),
        v -> clamp(v, 0.3, 0.6) +
            max(v, 0.4) +
            copysign(v, -1) +
            copysign(2.0, v) +
            sign(v),
        v -> v *
            (
                round(Int, 3.1v) +
                    floor(3.1v) +
                    round(v; digits = 2, base = 2) +
                    Int(ceil(v))
            ),
        v -> Float64(v) +
            ldexp(v, 2) +
            oftype(v, 2) * eps(typeof(v)) +
            sum(range(v, 2v; length = 4)),
        v -> (z = complex(v - 0.5, v); real(exp(z) * sin(z) / cos(z) + exp(im * z))),
    ]
    for f in functions
        @test check_gradient(Alone((_, y, a) -> foreach(i -> y[i] = f(a[i]), 1:3)), x)
    end
    # What was not selected does not count, whatever its slope.
    guarded = Alone((_, y, a) -> y .= ifelse.(iszero.(a), 0, a .* log.(a)) .+ norm(0 .* a))
    @test Array(gradient_of(guarded, NDArray([0.0, 1.0]))) == [0, 1]
    @test Array(gradient_of(Alone((_, y, a) -> y .= a .* stop_gradient(a)))) == Array(x)
end

@testset "linear algebra" begin
    A, b, P = [2 0.5 0.1; -0.3 1.5 0.2; 0.4 0.6 3], [1.0, -2.0, 0.5], [1.0 2 3; 4 5 6]
    algebra = scalar(2) do A, b
        C = mul!(copy(A), A', view(A, :, 1:3), b[1], b[2])
        K = cholesky(Symmetric(A * A' + I))
        return dot(b, A \ b) +
            sum(K \ b) +
            logdet(K) +
            det(A) +
            tr(inv(A)) +
            norm(C) +
            sum(P * A * b) +
            dot(b, A, b) +
            sum(b' * A)
    end
    @test check_gradient(algebra, A, b)
    # LinearAlgebra takes short cuts for these, which never look at the zeros.
    @test check_gradient(algebra, Matrix(1.0I, 3, 3), [1.0, 0.0, 0.0])
    @test check_gradient(algebra, triu(A), [0.0, 1.0, 0.5])

    entries = Ref(0)
    counted = scalar() do A
        product = A * A
        A[1] isa Float64 || (entries[] = NativeOps.tape_of(A[1]).count)
        return product[1]
    end
    M = randn(20, 20)
    expected = zeros(20, 20)
    expected[1, :] += M[:, 1]
    expected[:, 1] += M[1, :]
    @test Array(gradient_of(counted, NDArray(M))) ≈ expected
    @test entries[] == 1 + 2 * length(M)
    @test check_gradient(slope(scalar(A -> sum(abs2, A * A * b))), A ./ 4)
end

@testset "the second run is like the first" begin
    for U in (false, true)
        noisy = Alone{U}() do ctx, y, a
            noise = U ?
                NativeOps.randn(Float64, 3) .+ rand(ctx.rng) :
                randn!(ctx.rng, similar(a)) .+ rand(ctx.rng, eltype(a), 3)
            y .= a .* noise .* (ctx.is_train ? 1 : 2)
        end
        for flag in (true, false)
            y, back = pullback(a -> with_training(() -> noisy(a), flag), x)
            @test Array(back()[1]) ≈ Array(y ./ x)
        end
    end
    # The result is rounding error, which differs between BLAS and Julia's loops.
    A = randn(12, 12) + 12I
    residual = Alone((_, y, a) -> y .= a * inv(a) - I)
    @test maximum(abs, Array(gradient_of(residual, NDArray(A)))) < 1.0e-12
    # An input that needs no gradient may go where tracked numbers cannot.
    weighted = scalar((a, K) -> dot(a, eigvals(Symmetric(K))), 2)
    @test Array(gradient_of(a -> weighted(a, diagm([1.0, 2, 3])))) ≈ 1:3
    threaded = Alone(
        (_, y, a) -> Threads.@threads(
            for i in 1:3
                y[i] = a[i]^2
            end,
        ),
    )
    @test Array(gradient_of(threaded)) == 2Array(x)
    sparse = SparseNDArray([1.0 2.0], [1, 3], (1, 3))
    @test Array(gradient_of(a -> scalar((a, s) -> dot(a, s), 2)(a, sparse))) == [1, 0, 2]

    for U in (false, true)
        large = Alone{U}(1, _ -> [(nothing,)]) do _, y, a
            kept = a[a .> 0.4]
            resize!(y, length(kept)) .= kept.^3
        end
        @test Array(gradient_of(large)) ≈ [0.75, 0, 1.6875]
        @test check_gradient(slope(large), x)
    end
end

@testset "operators inside operators" begin
    reverser = Callback((_, a, y) -> y .= a, (_, dy, _, _, da) -> da .= -dy)
    for U in (false, true)
        outer = Alone{U}((_, y, a) -> y .= Smooth(0.3)(NDArray(a).^2) .* a)
        @test check_gradient(outer, x)
        @test check_gradient(slope(outer), x)
        @test Array(gradient_of(Alone{U}((_, y, a) -> y .= reverser(a)))) == [-1, -1, -1]
    end
    dropped = Callback(
        (ctx, a, y) -> y .= a .* rand(ctx.rng, 3),
        (ctx, dy, _, _, da) -> da .= dy .* rand(ctx.rng, 3),
    )
    y, back = pullback(Alone((_, y, a) -> y .= Array(dropped(dropped(a)))), x)
    @test Array(back()[1]) ≈ Array(y ./ x)
    # A forward on NDArrays that reads their values is followed number by number.
    @test check_gradient(Alone{true}((_, y, a) -> copyto!(y, cumprod(Array(a)))), x)
end

struct Affine{U, M} <: NativeOp
    W::M
    b::NDArray{Float64, 1}
end

NativeOps.uses_ndarrays(::Affine{U}) where {U} = U
NativeOps.forward(op::Affine, (a,), (y,)) = y .= tanh.(op.W * a .+ op.b)

struct Filter{V} <: NativeOp
    taps::V
end

function NativeOps.forward(op::Filter, (a,), (y,))
    taps = Array(op.taps)
    for i in eachindex(a), j in 1:min(i, length(taps))
        y[i] += taps[j] * a[i - j + 1]
    end
    return nothing
end

struct Rigid <: NativeOp
    taps::NDArray
end

NativeOps.forward(op::Rigid, (a,), (y,)) = y .= Array(op.taps) .* a

@testset "an operator's own weights" begin
    W, b = [0.1 0.2 0.3; -0.4 0.5 0.6; 0.7 -0.8 0.9], [0.1, -0.2, 0.3]
    for U in (false, true)
        @test check_gradient((W, b, a) -> Affine{U, typeof(W)}(W, b)(a), W, b, x)
        @test check_gradient(slope(W -> Affine{U, typeof(W)}(W, NDArray(b))(x)), W)
    end
    op = Filter(NDArray([1.0, -1.0]))
    (grads,) = gradient(op -> sum(op(x)), op)
    @test Array(grads.taps) == [1.5, 0.75]
    @test Array(gradient_of(op)) == [0, 0, 1]
    update!(SGD(; lr = 1), op, grads)
    @test Array(op.taps) == [-0.5, -1.75]
    @test check_gradient(slope(w -> Filter(w')(w)), x)
    @test check_gradient(w -> Filter(w)(Variable(:data))((;); data = x), [1.0, 2.0])
    @test check_gradient(w -> FunctionOp(a -> Array(w) .* a)(x), x)
    @test Array(gradient_of(Rigid(x))) == Array(x)
    @test says(refusal(w -> Rigid(w)(x)), ArgumentError, "taps", "type parameter")
    written(w) = Callback((_, a, y) -> y .= Array(w) .* a, (_, dy, _, _, da) -> da .= dy)
    @test says(
        caught(() -> gradient_of(w -> written(w)(x))),
        ArgumentError,
        "as an argument",
    )
end

struct Opaque <: NativeOp end
NativeOps.forward(::Opaque, (a,), (y,)) = y .= map(v -> @ccall(exp(v::Float64)::Float64), a)
NativeOps.backward(::Opaque, (dy,), _, (y,), (da,)) = da .= dy .* y

@testset "any order" begin
    cube = Alone((_, y, a) -> y .= a.^3 .* reverse(a))
    written = FunctionOp(a -> a.^3; backward = (dy, _, a) -> 3 .* a.^2 .* dy)
    remembers = Callback{true}(
        (ctx, a, y) -> (ctx.saved = 2a; y .= a.^2),
        (ctx, dy, _, _, da) -> da .= dy .* ctx.saved,
    )
    @test check_gradient(slope(slope(cube)), x)
    @test check_gradient(slope(slope(Opaque())), x)
    coefficients = [1.0, 2.0, 3.0]
    own(v) = v > 0.4 ? v^3 : sin(v)
    for f in (written, remembers, a -> own.(a), a -> (v -> evalpoly(v, coefficients)).(a))
        @test check_gradient(slope(f), x)
    end
    # A written backward wins, also where it is not the derivative of forward.
    rounded = FunctionOp(a -> round.(a); backward = (dy, _, a) -> dy .* a.^2)
    @test Array(gradient_of(a -> gradient_of(rounded, a))) == 2Array(x)
    # The first derivative is zero there, and the second is not.
    @test Array(NativeOps.hessian(scalar(a -> a[1] * a[2]), NDArray(zeros(2)))) ==
        [0 1; 1 0]
    y = Ref{Any}()
    second = gradient_of(a -> gradient_of(b -> y[] = (v -> rand() * v^2).(b), a))
    @test Array(second) ≈ 2Array(y[] ./ x.^2)
end

mutable struct Counted <: NativeOp
    calls::Int
end

NativeOps.forward(op::Counted, (a,), (y,)) = (op.calls += 1; y .= a)

module Forgetful
    using NativeOps
    struct Unprefixed <: NativeOp end
    NativeOps.forward(::Unprefixed, (a,), (y,)) = y .= round.(a)
    backward(::Unprefixed, (dy,), _, _, (da,)) = da .= dy
end

@testset "what cannot be followed says where" begin
    pointed(_, y, a) = @ccall frexp(1.0::Float64, [a[1]]::Ptr{Float64})::Float64
    for (fill, word) in [
            ((_, y, a) -> y .= copyto!(zeros(Float32, 3), a)) => "plain Float32",
            ((_, y, a) -> y[1] = @ccall exp(a[1]::Float64)::Float64) => "plain Float64",
            ((_, y, a) -> BLAS.axpy!(3, 2.0, a, 1, y, 1)) => "axpy!",
            pointed => "pointer",
            ((_, y, a) -> y[1] = get!(Dict(), a[1], a[1])) => "dictionary",
            ((_, y, a) -> fetch(@async y[1] = convert(Float64, a[1]))) => "plain Float64",
        ]
        place = "derived.jl:$(only(methods(fill)).line)"
        advice = "NativeOps.backward(op::Alone"
        @test says(refusal(Alone(fill)), ArgumentError, place, word, advice)
    end
    for U in (false, true)
        @test says(
            refusal(Alone{U}((_, y, a) -> y .= a .* rand())),
            ArgumentError,
            "second run",
            "derived.jl",
            "backward",
        )
    end
    tiny = Alone((_, y, a) -> y .= 1.0e-12 .* a .* rand())
    @test says(refusal(tiny), ArgumentError, "second run")
    @test says(
        refusal(FunctionOp(a -> Vector{Float64}(a))),
        ArgumentError,
        "give it a `backward`",
    )
    escapes = FunctionOp(identity; backward = (dy, _, a) -> Vector{Float64}(dy .* a))
    @test says(
        refusal(a -> gradient_of(escapes, a)),
        ArgumentError,
        "order 2",
        "derived.jl",
    )

    counted = Counted(0)
    @test says(
        caught(() -> gradient_of(counted)),
        ArgumentError,
        "Counted has no backward",
        "mutable",
        "differentiable",
    )
    @test says(
        refusal(Alone((_, y, a) -> y .= counted(a))),
        ArgumentError,
        "mutable operator",
    )
    @test counted.calls == 2
    @test says(caught(() -> gradient_of(Forgetful.Unprefixed())), ArgumentError, "prefix")

    # Nothing else is lost: the result is good, and so is a number that outlives its run.
    kept = Any[]
    y, back = pullback(Alone((_, y, a) -> (push!(kept, a[1]); y .= Vector{Float64}(a))), x)
    @test failure(back()[1]).phase === :backward
    @test Array(y) == Array(x)
    @test convert(Float64, 2kept[end]) === 1.0
    @test Array(gradient_of(Alone((_, y, a) -> y .= a .* kept[end]))) == [0.5, 0.5, 0.5]
end

@testset "complex functions have their slopes on the axes" begin
    wrong = Any[]
    functions = Any[
        exp,
        exp2,
        exp10,
        expm1,
        log,
        log2,
        log1p,
        sqrt,
        cis,
        cispi,
        sin,
        cos,
        tan,
    ]
    push!(
        functions,
        sinpi,
        cospi,
        sinc,
        sinh,
        cosh,
        tanh,
        asin,
        acos,
        atan,
        asinh,
        atanh,
        inv,
    )
    push!(
        functions,
        z -> acosh(z + 2),
        z -> z^1.5,
        z -> 2.0^z,
        z -> z^z,
        z -> prod(sincospi(z)),
    )
    for f in functions, at in ([0.5, 0], [0, 0.5], [0.3, -0.4])
        part(a) = (y = f(complex(a[1], a[2])); [real(y) + 2imag(y)])
        _, (grad,) = NativeOps.pull_numbers(
            xs -> Any[part(xs[1])],
            Any[at],
            [true],
            Any[[1.0]],
            0,
            true,
        )
        numeric = [
            only(part(at + h) - part(at - h)) / 2.0e-6
            for h in ([1.0e-6, 0], [0, 1.0e-6])
        ]
        isapprox(grad, numeric; atol = 1.0e-6) || push!(wrong, (f, at))
    end
    @test wrong == []
end

@testset "matrices of a special form" begin
    b = [1.0, -2.0]
    @test check_gradient(scalar(A -> dot([3, 1], factorize(A) \ b)), [2 0.5; 0.5 1])
    @test Array(gradient_of(scalar(det), NDArray([0.0 1; 0 4]))) == [4 0; -1 0]
    @test check_gradient(scalar(det), [0.0 1 2; 0 4 -1; 0 3 5])
    large, entries = randn(30, 30) + 20I, Ref(0)
    solver = scalar() do A
        u = A \ ones(30)
        A[1] isa Float64 || (entries[] = NativeOps.tape_of(A[1]).count)
        return u[1]
    end
    @test Array(gradient_of(solver, NDArray(large))) ≈
        -inv(large)[1, :] * (large \ ones(30))'
    @test entries[] == 1 + 30^2 + 30
end

@testset "built-in operators and layers inside a forward" begin
    @test check_gradient(FunctionOp(softmax), x)
    @test check_gradient(scalar(a -> Array(logsoftmax(a))[onecold(reshape(a, :, 1))[1]]), x)
    @test check_gradient(scalar(a -> sum(Array(operator("tanh")(a)))), x)
    @test check_gradient(scalar(a -> Array(layernorm(a, nothing, a))[1]), x)
    @test check_gradient(scalar(a -> sum(Array(maxpool(reshape(a, 3, 1, 1), (2,))))), x)
    @test check_gradient(scalar(a -> length(@sprintf("%.2f", a[1])) * a[2]), x)
end

@testset "no gradient is silently lost or random" begin
    for f in (a -> sum(reinterpret(Float64, a)), a -> Float64(rationalize(a[1])))
        @test says(refusal(scalar(f)), ArgumentError, "cannot derive")
    end
    noisy = Alone((_, y, a) -> y .= a .* (1.0e9, rand(), rand()))
    @test says(refusal(noisy), ArgumentError, "second run")
end
