using LinearAlgebra: Diagonal
using Random: Random
using NativeOps: ELEMENT_TYPES, KERNELS, Lowering, is_element, lower!

include("../support/children.jl")

# Ordinary values of `T`, and those at which functions have special cases.
function samples(T::Type)
    T === Bool && return Any[false, true]
    T <: Integer &&
        return Any[(n % T for n in (0, 1, -1, 2, -7, 100))..., typemin(T), typemax(T)]
    return Any[T(x) for x in (0.0, -0.0, 1, -1, 0.3, -2.5, 3, 2.0^63, Inf, -Inf, NaN)]
end

outcome(f::Function) = try
    f()
catch e
    e isa OperatorError ? e.cause : e
end

function agrees(@nospecialize(got), @nospecialize(wanted))
    typeof(got) === typeof(wanted) || return false
    (isequal(got, wanted) || wanted isa Exception) && return true
    wanted isa AbstractFloat && isfinite(wanted) && !iszero(wanted) || return false
    return abs(Float64(got) - Float64(wanted)) <= 4 * Float64(eps(wanted))
end

vector(T::Type, values::Vector{Any}) = NDArray(setindex!(
    Vector{T}(undef, length(values)),
    values,
    :,
))

# `f`, except where Base has slips: its integer powers of floats lose the sign of zero and overflow
# at `typemin`, and on Julia 1.12 `hypot` refuses a negative integer beside an unsigned one, and on
# Julia 1.10 `mod` of such a pair overflows.
function oracle(@nospecialize(f), types::Vector)
    if f === (^) && types[1] <: AbstractFloat && types[2] <: Integer
        return (x, n) -> oftype(x, big(x)^big(n))
    end
    if f === mod && types == [Int8, UInt8]
        return (x, y) -> UInt8(mod(Int(x), Int(y)))
    end
    return f === hypot && all(T -> T <: Integer, types) ? (x, y) -> hypot(float(x), y) : f
end

# The points at which the kernel for `f` of `types` differs from Base. It goes around the generated
# functions, so that Julia compiles nothing for each combination but the scalar method.
function differences(@nospecialize(f), types::Vector)
    out = Lowering()
    args = Tuple{(NDArray{T, 1} for T in types)...}
    R = lower!(
        out,
        Broadcast.Broadcasted{NativeOps.NDStyle, Nothing, Core.Typeof(f), args},
        :bc,
    )
    points = [Any[]]
    for T in types
        points = Vector{Any}[push!(copy(point), x) for point in points for x in samples(T)]
    end
    if R === nothing
        wanted = outcome(() -> f(last(points)...))
        return is_element(typeof(wanted)) ? ["$f of $types has no kernel"] : String[]
    end
    function kernel(points)
        arrays = Any[
            vector(T, Any[point[i] for point in points])
            for (i, T) in enumerate(types)
        ]
        text = Symbol(join(out.words, ' '))
        y = NativeOps.@queue broadcast(text, arrays, ())
        return collect(Any, Array(y))
    end
    reference = oracle(f, types)
    wanted = Any[outcome(() -> reference(point...)) for point in points]
    good = findall(y -> !(y isa Exception), wanted)
    got = Vector{Any}(undef, length(points))
    together = outcome(() -> kernel(points[good]))
    together isa Exception && return ["$f of $types throws $together"]
    got[good] = together
    for index in setdiff(eachindex(points), good)
        got[index] = outcome(() -> only(kernel(points[index:index])))
    end
    wrong = filter(index -> !agrees(got[index], wanted[index]), eachindex(points))
    return [
        "$f$(repr(Tuple(points[i]))) is $(repr(got[i])), not $(repr(wanted[i]))"
        for i in first(wrong, 3)
    ]
end

@testset "each function matches Base" begin
    # Julia is slow to compile Base's methods for every combination of element types.
    exhaustive = haskey(ENV, "NATIVEOPS_TEST_ALL_TYPES")
    singles = exhaustive ? [[T] for T in ELEMENT_TYPES] : [[Float32], [Int32]]
    pairs = if exhaustive
        [[S, T] for S in ELEMENT_TYPES for T in ELEMENT_TYPES]
    else
        [[Float32, Float32], [Float32, Int64], [Bool, Float32], [Int8, UInt8]]
    end
    triples = [[Bool, Float32, Float32], [Float64, Int64, Float64], [Int8, Int8, Int32]]
    faults = String[]
    for (F, counts) in KERNELS, types in [singles; pairs; triples]
        length(types) in counts || continue
        # Julia 1.10 has other results for these at zeros and infinities.
        is_narrow = reduce(promote_type, types) in (Float16, Float32)
        VERSION < v"1.12" && F.instance in (div, fld) && is_narrow && continue
        append!(faults, differences(F.instance, types))
    end
    for T in ELEMENT_TYPES, S in (exhaustive ? ELEMENT_TYPES : (Float64, Int32))
        append!(faults, differences(T, [S]))
    end
    @test isempty(faults)
    foreach(println, faults)
end

const a, b, column = Float32[1 -2 3; -4 5 0.5], Float32[2 2 1; 3 1 4], Float32[10, 20]
const x, y = NDArray(a), NDArray(b)
same(got::NDArray, wanted::AbstractArray) = eltype(got) === eltype(wanted) &&
    Array(got) ≈ wanted

@testset "expressions" begin
    expressions = (
        (x, y) -> relu.(x .* y .+ 1) .- 0.5 ./ y,
        (x, y) -> @.(x^2 + y^-1 + x^5 * π + ℯ^y),
        (x, y) -> x .+ column .* (1:3)' .- (1, 2) .* Ref(2),
        (x, y) -> ifelse.(x .> y, clamp.(x, -1, 4), sigmoid.(y)) .* (x .!= 1),
        (x, y) -> round.(Int32, x .* 100) .% UInt8,
        (x, y) -> 2x - y / 4 + b - (-x),
        (x, y) -> map(max, Float16.(x), y),
    )
    for f in expressions
        @test same(@inferred(f(x, y)), f(a, b))
    end
    @test same(ifelse.(x .> 0, x, 0), max.(a, 0))
    @test same(view(x, :, 1:2) .+ Diagonal(column), a[:, 1:2] .+ Diagonal(column))
    @test size(NDArray(zeros(Float32, 0, 3)) .+ 1) == (0, 3)
    @test_throws DimensionMismatch x .+ NDArray(Float32[1, 2, 3])
    @test_throws DimensionMismatch x + NDArray(column)
    @test_throws DimensionMismatch map(+, x, column)
    @test_throws "gives ComplexF32" complex.(x)
    @test_throws "is not defined" x .& y
end

@testset "assignment" begin
    z, c = NDArray(a), copy(a)
    function update(z)
        z .-= 2 .* b
        z[:, 2:3] .= view(z, :, 1:2) .+ 1
        view(z, 1, :) .= 7
        z .*= reshape(column, 2, 1, 1)
        return clamp!(z, -100, 100)
    end
    @test @inferred(update(z)) === z
    @test same(z, update(c))
    @test (c .= x .+ 1) == a .+ 1
    @test_throws DimensionMismatch view(z, :, 1) .= x

    counts = NDArray(Int32[1 2 3; 4 5 6])
    for (assign, Cause) in (
            (() -> counts .= x, InexactError),
            (() -> counts .= counts .÷ 0, DivideError),
            (() -> counts .= (n -> n < 4 ? -n : throw(KeyError(n))).(counts), KeyError),
        )
        assign()
        @test outcome(() -> Array(counts)) isa Cause
        recover!(counts)
        @test Array(counts) == [1 2 3; 4 5 6]
    end
end

# A function that may throw is not traced, and so runs in Julia.
in_julia(v) = isnan(v) ? throw(KeyError(0)) : v

cube(v) = in_julia(v) > 0 ? v^3 : exp(v) / 2
picky(v::Float32) = in_julia(v)^2
picky(v) = 0
gain = 2 # Inference cannot tell the type of a global.

@testset "functions that only Julia knows" begin
    f = (x, y) -> cube.(x .- y) .* y .+ 1 // 2
    @test same(@inferred(f(x, y)), f(a, b))
    @test same((v -> in_julia(v) > 0 ? v : 0).(x), max.(a, 0))
    @test same((v -> gain * v).(x), 2a)
    @test same(imag.(cis.(x)), sin.(a))
    @test allunique(Array(0 .* x .+ rand.()))

    words = ["a", "bb"]
    later = ((v, word) -> v + length(word)).(x, words)
    words[1] = "changed"
    @test same(later, a .+ [1, 2])
    @test outcome(() -> Array((v -> throw(KeyError(v))).(x))) isa KeyError
end

@testset "gradients" begin
    bias = NDArray([1.0, -1.0])
    dx, db = gradient((x, bias) -> sum(relu.(x .+ bias).^2), x, bias)
    hidden = relu.(a .+ [1, -1])
    @test same(dx, 2hidden)
    @test same(db, vec(sum(Float64, 2hidden; dims = 2)))

    by_x(f) = only(gradient(x -> sum(f(x)), x))
    @test same(by_x(x -> x .* stop_gradient(x)), a)
    @test same(by_x(x -> x / sum(y)), fill(1 / sum(b), 2, 3))
    @test same(by_x(x -> (z = 2x; z[:, 1] .= 0; z .+= x)), Float32[1 3 3; 1 3 3])
    @test same(by_x(x -> cube.(x)), @. ifelse(a > 0, 3a^2, exp(a) / 2))
    @test same(by_x(x -> (v -> gain * v).(x)), fill(2.0f0, 2, 3))
    (db,) = gradient(bias -> sum(((v, w) -> in_julia(v * w)).(x, bias)), bias)
    @test same(db, vec(sum(Float64, a; dims = 2)))
    @test_throws "cannot differentiate the broadcast of picky" Array(by_x(x -> picky.(x)))
    @test_throws "cannot differentiate" Array(by_x(x -> (v -> Float64(in_julia(v))).(x)))
end

@testset "dual numbers match finite differences" begin
    unary = (
        sqrt,
        cbrt,
        exp,
        exp2,
        exp10,
        expm1,
        log,
        log2,
        log10,
        log1p,
        sin,
        cos,
        tan,
        sinpi,
    )
    more = (
        cospi,
        asin,
        acos,
        atan,
        sinh,
        cosh,
        tanh,
        asinh,
        atanh,
        abs,
        relu,
        sigmoid,
        floor,
        -,
    )
    wrong = Any[]
    function check(@nospecialize(f), at::Float64, before::Tuple = (), after::Tuple = ())
        numeric = (
            f(before..., at + 1.0e-6, after...) - f(before..., at - 1.0e-6, after...)
        ) /
            2.0e-6
        slope = NativeOps.slope(f(before..., NativeOps.unit_slope(at), after...))
        isapprox(slope, numeric; atol = 1.0e-7) || push!(wrong, (f, before, after))
    end
    foreach(f -> check(f, 0.7), Any[unary..., more...])
    check(acosh, 1.7)
    check(^, -0.7, (), (-3,))
    for f in Any[+, -, *, /, ^, rem, mod, max, min]
        check(f, 0.7, (1.6,))
        check(f, 1.6, (), (0.7,))
    end
    # Each of Base's mathematical functions, of one number or two.
    for name in names(Base.Math), before in ((), (1.6,))
        f = getfield(Base.Math, name)
        at = outcome(() -> f(before..., 0.7)) isa DomainError ? 1.7 : 0.7
        outcome(() -> f(before..., at)) isa Float64 && check(f, at, before)
    end
    foreach(f -> check(f, 0.0), (sinc, cosc))
    for f in (
            v -> hypot(v, 2),
            v -> hypot(v, 2.0f0 * v, 3),
            v -> atan(v, 2),
            v -> prod(sincos(v)) + prod(sincosd(v)) + prod(sincospi(v)),
            v -> ldexp(v, 3) + frexp(5v)[1] + modf(5v)[1] + rem2pi(9v, RoundNearest),
            v -> float(v) * floor(Int, 5v) + round(v; digits = 1) + eps(v),
            v -> fma(v, v, 1) + copysign(v, -1) + clamp(v, 0, typemax(v)) + fld(5v, 2),
        )
        check(f, 0.71)
    end
    @test isempty(wrong)
    @test same(only(gradient(x -> sum(sind.(x)), x)), deg2rad.(cosd.(a)))
end

@testset "what was not selected has no say" begin
    by_x(f, values...) = Array(only(gradient(x -> sum(f(x)), NDArray([values...]))))
    safe(v) = ifelse(v > 20, v, log1p(exp(v)))
    for f in (
            x -> safe.(x),
            x -> (safe ∘ in_julia).(x),
            x -> ifelse.(x .> 20, x, log1p.(exp.(x))),
            x -> (soft = log1p.(exp.(x)); ifelse.(x .> 20, x, soft)),
            x -> (soft = (v -> log1p(exp(in_julia(v)))).(x); ifelse.(x .> 20, x, soft)),
            x -> (x .> 20) .* x .+ (x .<= 20) .* log1p.(exp.(x)),
        )
        @test by_x(f, 100.0f0, 0.0f0) == [1, 0.5]
    end
    @test by_x(x -> max.(sqrt.(x), 1), 0.0, 4.0) == [0, 0.25]
    @test by_x(x -> relu.(log.(x)), 0.0, 4.0) == [0, 0.25]
    @test by_x(x -> clamp.(1 ./ x, 0, 1), 0.0, 4.0) == [0, -1 / 16]
    @test by_x(x -> sqrt.(x)[2:2], 0.0, 4.0) == [0, 0.25]
    @test by_x(x -> maximum(log.(x)), 0.0, 4.0) == [0, 0.25]
    @test by_x(x -> hypot.(x, 0), 0.0, 4.0) == [0, 1]
    @test by_x(x -> operator("_rmod_scalar"; scalar = 9)(x), 0.0, 4.0) == [0, -2]
    # What was selected keeps its own trouble.
    @test isequal(by_x(x -> ifelse.(x .>= 0, sqrt.(x) .* sqrt.(x), x), 0.0, 4.0), [NaN, 1])
    @test by_x(x -> sqrt.(x), 0.0) == [Inf]
end

mutable struct Gain
    value::Float64
end

amplify(v, gain::Gain) = v * gain.value
const SHARED = Gain(1)

@testset "Julia's state counts as it is at the call" begin
    function discounted(x)
        γ, s = 1.0, 0.0
        for _ in 1:3
            s += sum(v -> γ * v^2, x)
            γ *= 0.5
        end
        return s
    end
    function through(make)
        return function (x)
            gain = Gain(1)
            parts = map(1:3) do t
                gain.value = SHARED.value = t
                make(x, gain)
            end
            gain.value = SHARED.value = NaN
            return sum(sum, parts)
        end
    end
    function counted(x)
        calls = 0
        next = v -> (calls += 1) * v
        y = next.(x) .+ 2 .* next.(next.(x))
        return sum(y) + 1000 * calls
    end
    function noisy(x)
        Random.seed!(1)
        return sum(map(v -> v^2 * rand(), x)) + rand()
    end
    plain = [2.0, 3.0]
    @test discounted(plain) == 22.75
    for f in (
            discounted,
            through((x, gain) -> map(v -> gain.value * v^2, x)),
            through((x, gain) -> amplify.(x .* x, Ref(gain))),
            through((x, _) -> (v -> amplify(v^2, SHARED)).(x) .+ x),
            counted,
            noisy,
        )
        (; val, grad) = withgradient(f, NDArray(plain))
        step(i) = 1.0e-4 .* (1:2 .== i)
        @test val[] ≈ f(NDArray(plain))[] ≈ f(plain)
        @test Array(grad[1]) ≈
            [(f(plain + step(i)) - f(plain - step(i))) / 2.0e-4 for i in 1:2]
    end

    in_graph = through((x, gain) -> (v -> gain.value * v^2).(Variable(:x))(; x))
    (; val, grad) = withgradient(in_graph, NDArray(plain))
    @test val[] == 78 && Array(grad[1]) == [24, 36]

    function running_sum(x)
        total = 0.0
        return sum(map(v -> total += v, x))
    end
    @test running_sum(NDArray(plain))[] == 7
    refused = @test_logs min_level = Base.CoreLogging.Error gradient(
        running_sum,
        NDArray(plain),
    )
    @test_throws "given before" Array(refused[1])
    seen = Any[]
    logged = x -> sum(v -> (push!(seen, v); v^2), x)
    @test Array(only(
        @test_logs (:warn, r"keeps values") gradient(logged, NDArray(plain))
    )) ==
        [4, 6]
    @test seen == plain && all(v -> v isa Float64, seen)

    # Errors still belong to the result, and a failure that nobody has read is still reported.
    gain = Gain(2)
    @test outcome(() -> Array((v -> sqrt(-gain.value * v)).(NDArray(plain)))) isa
        DomainError
    amplify.(sqrt.(-NDArray(plain)), Ref(gain))
    @test outcome(synchronize) isa DomainError

    @eval redefined(v) = in_julia(v) + 1
    gate = Base.Event()
    held = FunctionOp(x -> (wait(gate); copy(x)))(NDArray(plain))
    before = invokelatest(broadcast, @eval(redefined), held)
    Base.delete_method(only(methods(@eval(redefined))))
    @eval redefined(v) = v + 2
    notify(gate)
    @test Array(before) == [3, 4]
end

@testset "an expression that Julia computes is one step in the order" begin
    gain = Gain(1)
    for f in (v -> v + 1, v -> in_julia(v) + 1, v -> v + oftype(v, gain.value))
        total = NativeOps.zeros(1)
        @sync for _ in 1:4
            Threads.@spawn for _ in 1:1500
                total .= f.(total)
            end
        end
        @test Array(total) == [6000]
    end
end

@testset "a 0-dimensional array acts like a number" begin
    s = NDArray(4.0f0)
    result = @inferred (s -> (2s + 1) / sqrt(s) - s^2 * max(s, 0))(s)
    @test result isa NDArray{Float32, 0} && result[] == -59.5
    @test s == 4 && 3 < s <= 4 && s ≈ 4.0001f0 && s > -s && isfinite(s)
    @test floor(s / 3) == round(s / 3) == 1 && ceil(s / 3) == 2
    @test round(s / 3; digits = 2) == 1.33f0
    @test same(s * x, 4a)
    @test only(gradient(s -> s > 1 ? s * s : s, s)) == 8
    @test (Float64(s), Int(s), convert(Float16, s), Bool(s / 4)) ===
        (4.0, 4, Float16(4), true)
    @test push!(Float64[], s) == [4]
    @test (round(Int, s / 3), ceil(Int32, s / 3), round(Int, s / 3, RoundUp)) ===
        (1, Int32(2), 2)
    @test_throws InexactError Int(s / 3)
    @test_throws "being differentiated" gradient(s -> s * Float32(s), s)
end

@testset "dot expressions of ordinary arrays compile as they do without the package" begin
    script = "using NativeOps; x = [1.0, 2.0]; f() = x' + [1.0, 2.0]'; @assert f() == [2 4]"
    @test run_julia(`-e $script`) == (0, "")
end
