# A user's scalar function becomes part of the engine's kernel.

const a = Float32[-30, -2.5, -0.75, 0, 0.25, 0.5, 1.5, 3, 25]
const x = NDArray(a)

function is_traced(f, args...)
    return NativeOps.queue_traced(Broadcast.broadcasted(f, args...), Any, x) !== nothing
end

function cause(f)
    try
        return Array(f())
    catch e
        return e isa OperatorError ? e.cause : e
    end
end

mish(v) = v * tanh(log1p(exp(v)))
softplus(v) = v > 20 ? v : log1p(exp(v))
root(v) = v < 0 ? -sqrt(-v) : v == 0 ? v : sqrt(v)
huber(v; δ = 1.0f0) = abs(v) <= δ ? v^2 / 2 : δ * (abs(v) - δ / 2)
selu(v::T) where {T} = T(1.0507) * ifelse(v > 0, v, oftype(v / 1, 1.6733) * expm1(v))
gelu(v) = v / 2 * (1 + tanh(sqrt(2 / π) * (v + 0.044715v^3)))
typed(v::Float32) = 3v
typed(v) = 5v
const WEIGHTS = (0.5f0, -2, 0.125f0)

function newton(v)
    guess = one(v)
    for _ in 1:4
        guess = (guess + (1 + v * v) / guess) / 2
    end
    return guess
end

struct Leaky{T}
    slope::T
end

(f::Leaky)(v) = v > 0 ? v : f.slope * v

const FUNCTIONS = Any[
    mish,
    softplus,
    root,
    huber,
    v -> huber(v; δ = 2one(v)),
    selu,
    gelu,
    typed,
    newton,
    Leaky(0.1f0),
    Leaky(1 // 4),
    sin ∘ Base.Fix2(*, π) ∘ Base.Fix2(/, 7),
    v -> evalpoly(v, WEIGHTS),
    v -> ((s, c) = (sin(v), cos(v)); s * c),
    v -> -1 < v < 1 || v > 10 ? 2v : v / 2,
    v -> typed(v > 0 ? v : Float64(v)) + 0.0,
]

@testset "values and gradients are those of the function" begin
    for f in FUNCTIONS
        wanted = f.(a)
        @test is_traced(f, x)
        @test eltype(f.(x)) === eltype(wanted)
        @test all(isapprox.(Array(f.(x)), wanted; rtol = 1.0e-5, atol = 1.0e-12))
        at, step = Float32[-2.5, -0.75, 0.25, 1.5], 2.0f0^-8
        slopes = (f.(at .+ step) .- f.(at .- step)) ./ 2step
        @test Array(gradient(x -> sum(f.(x)), NDArray(at))[1]) ≈ slopes rtol = 1.0e-3
    end
    @test Array(hessian(x -> sum(softplus.(x)), NDArray([0.0]))) == [0.25;;]
    @test Array(gradient(x -> sum(softplus.(x)), NDArray([1000.0]))[1]) == [1]
end

@testset "operands and captured numbers" begin
    for slope in (0.5f0, 2.0f0), n in (2, 3)
        f = (v, w) -> Leaky(slope)(v)^n + w
        @test Array(@inferred(broadcast(f, x, (1:2)'))) ≈ f.(a, (1:2)')
        @test is_traced(f, x, 1)
    end
    steps(n) = iszero(n % 2) ? n ÷ 2 : 3n + 1
    @test Array(steps.(NDArray(Int32[6, 7]))) == [3, 22]
    @test Array((v -> v > 0 ? v : 0).(x)) == max.(a, 0)
    @test Array((v -> 7).(x)) == fill(7, 9)
    y = copy(x)
    y .= root.(y) .+ 1
    @test Array(y) ≈ root.(a) .+ 1
    @test sum(mish, x)[] ≈ sum(mish, a)
end

@testset "errors are those of the side that is taken" begin
    @test cause(() -> (v -> v < 1 ? log(v) : v).(x)) isa DomainError
    @test cause(() -> (v -> (s = sqrt(v); v > 0 ? s : v)).(x)) isa DomainError
    @test cause(() -> (v -> (log(v); v)).(x)) isa DomainError
    @test cause(() -> zero.(log.(x))) isa DomainError
    @test cause(() -> (v -> ifelse(v > 0, sqrt(v), v)).(x)) isa DomainError
    @test cause(() -> (n -> n == 0 ? 0 : 6 ÷ n).(NDArray([0, 2]))) == [0, 3]
    @test cause(() -> (n -> n > 1 ? 0 : 6 ÷ n).(NDArray([0, 2]))) isa DivideError
    @test cause(() -> (v -> v > 2 ? Int(v) : 0).(x)) == [0, 0, 0, 0, 0, 0, 0, 3, 25]
    @test cause(() -> (v -> v > 1 ? Int(v) : 0).(x)) isa InexactError
end

const TABLE = Float32[2]
level::Float32 = 2

@testset "anything else runs in Julia" begin
    halved(v) = (
        while v > 1
            v /= 2
        end;
        v
    )
    checked(v) = v > 100 ? throw(KeyError(v)) : v
    for f in (halved, checked, sinc, v -> round(v; digits = 1))
        @test !is_traced(f, x)
        @test Array(f.(x)) == f.(a)
    end
    @test cause(() -> checked.(5x)) isa KeyError
    scaled(v) = TABLE[1] * level * v
    for n in 1:2
        TABLE[1] = global level = n
        @test Array(scaled.(x)) == n^2 * a
    end
    @test allunique(Array((v -> 0v + rand()).(x)))
    @test Array(gradient(x -> sum((v -> v * stop_gradient(v)).(x)), x)[1]) == a
end

inner(v) = v + 1
outer(v) = 2inner(v)
const before = Array(outer.(x))
Base.delete_method(only(methods(inner)))
@eval inner(v) = v + 2

@testset "a new method is seen" begin
    @test before == 2a .+ 2 && Array(outer.(x)) == 2a .+ 4
end

@testset "a costly function of a large array keeps its slope" begin
    slope(v) = (t = tanh(log1p(exp(v))); t + v * (1 - t^2) / (1 + exp(-v)))
    a, b, dy = randn(100, 60), randn(100), randn(100, 60)
    x, bias = NDArray(a), NDArray(b)

    y, back = pullback((x, bias) -> mish.(x .+ bias), x, bias)
    @test Array(y) ≈ mish.(a .+ b)
    # Nothing needs the inputs any more.
    x .= 0
    for seed in (dy, 2dy)
        dx, dbias = back(seed)
        @test Array(dx) ≈ slope.(a .+ b) .* seed
        @test Array(dbias) ≈ sum(slope.(a .+ b) .* seed; dims = 2)
    end

    x = NDArray(a)
    first_order(x) = gradient(x -> sum(mish, x), x)[1]
    curvature = (slope.(a .+ 1.0e-5) .- slope.(a .- 1.0e-5)) ./ 2.0e-5
    @test Array(gradient(x -> sum(first_order(x)), x)[1]) ≈ curvature rtol = 1.0e-7
    @test Array(pushforward(x -> mish.(x), (x,), (NDArray(dy),))[2]) ≈ slope.(a) .* dy

    # An element that is passed over has no say, and an error is still the result's.
    x[1] = NaN
    @test gradient(x -> sum(mish.(x)[2:end]), x)[1][1] == 0
    x[1] = -2
    @test_throws OperatorError wait(gradient(x -> sum(mish.(log1p.(x))), x)[1])
end

@testset "a gradient through Float16 does not depend on the array's size" begin
    steep(v) = (h = Float16(v); Float32(log(h) * sin(h) + log(h)))
    flat(v) = Float32(tanh(Float16(v) / 1000) / 10000)
    for (f, at, seed) in ((steep, 1.0f-5, 1.0f-3), (flat, 1.0f0, 1.0f4)), n in (10, 5000)
        _, back = pullback(x -> f.(x), NDArray(fill(at, n)))
        @test back(fill(seed, n))[1][n] ≈ (f === steep ? 100 : 0.001) rtol = 0.01
    end
end
