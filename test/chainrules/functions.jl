# `FunctionOp` takes the gradient from a function's rule.

grads_of(op, xs...) = map(
    x -> x === nothing ? x : Array(x),
    pullback(op, NDArray.(xs)...)[2](),
)
curvature(op, x) = Array(hessian(x -> sum(op(x)), NDArray(x)))

# Tracked numbers cannot pass through this, so only a rule gives it a gradient.
opaque(x::Vector{Float64}) = exp.(x)
const RULE_CALLS = Ref(0)

function ChainRulesCore.rrule(::typeof(opaque), x::Vector{Float64})
    y = opaque(x)
    RULE_CALLS[] += 1
    return y, dy -> (NoTangent(), @thunk(dy .* y))
end

# These rules are not the functions' derivatives, which shows which of the two is used.
rounded(x) = round.(x)
ChainRulesCore.rrule(::typeof(rounded), x) = rounded(x), dy -> (NoTangent(), dy .* x.^2)
@opt_out rrule(::typeof(rounded), ::Matrix)

stepped(x) = round.(x)
ChainRulesCore.rrule(::typeof(stepped), x::Vector{Float64}) = stepped(x),
    dy -> (NoTangent(), dy)

cubed(x) = x.^3
ChainRulesCore.rrule(::typeof(cubed), x::Vector{Float64}) = cubed(x),
    dy -> (NoTangent(), 3 .* x.^2 .* dy)

@testset "a function's rule is its gradient" begin
    op = FunctionOp(opaque)
    @test Array(op(V)) == exp.(V) && RULE_CALLS[] == 0
    y, back = pullback(op, NDArray(V))
    @test back(V)[1] == V .* exp.(V) && back()[1] == y && RULE_CALLS[] == 1
    @test check_gradient(op, V)
    net = op(Variable(:x))
    @test gradient(x -> sum(net(; x)), NDArray(V))[1] == exp.(V)
    @test grads_of(FunctionOp(x -> 2 .* op(x)), V)[1] ≈ 2 .* exp.(V)
    @test tangents(ones(3), op, V) == (NoTangent(), exp.(V))

    @test grads_of(FunctionOp(rounded), V) == (V.^2,)
    @test grads_of(FunctionOp(rounded), [1.0 2.0]) == ([0 0],)
    @test grads_of(FunctionOp(rounded; backward = (dy, _, _) -> 7dy), V) == (fill(7, 3),)
    @test grads_of(FunctionOp(x -> x.^2), V) == (2V,)
    @test grads_of(FunctionOp(Cube()), V) == (3 .* V.^2,)
end

weigh(a, b, n) = n[1] * sum(a) + sum(b)
const TANGENTS = Ref{Any}()

function ChainRulesCore.rrule(::typeof(weigh), a, b, n)
    return weigh(a, b, n), dy -> TANGENTS[](dy::Float32)
end

@testset "the forms of a rule's tangents" begin
    op, inputs = FunctionOp(weigh; shape = (_...) -> ()),
        (Float32[1 2; 3 4], Float32[5], [2])
    function given(f)
        TANGENTS[] = f
        return grads_of(op, inputs...)
    end
    @test given(dy -> (NoTangent(), Constant(2.0dy, (2, 2)), ZeroTangent(), [1.0])) ==
        (fill(2, 2, 2), [0], nothing)
    @test given(dy -> (NoTangent(), Diagonal([1, 2]), @thunk([1 + im]), NoTangent())) ==
        ([1 0; 0 2], [1], nothing)
    @test_throws "a rule lacks" given(
        dy -> (NoTangent(), inputs[1], @not_implemented("b"), NoTangent()),
    )
    @test gradient(a -> op(a, inputs[2:3]...), NDArray(inputs[1]))[1] == inputs[1]
    @test_throws "tuple of 4 tangents" given(dy -> (inputs[1], inputs[2], NoTangent()))
    @test_throws "DimensionMismatch" given(dy -> (NoTangent(), ones(4), [1], NoTangent()))
end

@testset "second derivatives" begin
    @test curvature(FunctionOp(rounded), V) == Diagonal(2V)
    third(x) = sum(gradient(x -> sum(gradient(sum ∘ FunctionOp(rounded), x)[1]), x)[1])
    @test gradient(third, NDArray(V))[1] == fill(2, 3)
    @test curvature(FunctionOp(cubed), V) ≈ Diagonal(6V)
    @test Array(pushforward(FunctionOp(cubed), (NDArray(V),), (V,))[2]) ≈ 3 .* V.^3
    for f in (stepped, opaque)
        slope(x) = sum(gradient(sum ∘ FunctionOp(f), x)[1])
        @test says(
            failure(gradient(slope, NDArray(V))[1]),
            OperatorError,
            "order 2",
            "only plain floats",
        )
    end
end

struct Gain{W}
    w::W
end

struct FixedGain
    w::NDArray
end

(gain::Union{Gain, FixedGain})(x) = gain.w .* x

function ChainRulesCore.rrule(gain::Union{Gain, FixedGain}, x)
    return gain(x), dy -> (Tangent{typeof(gain)}(; w = 10 .* dy .* x), dy .* gain.w)
end

@testset "a rule's tangent for the function's own arrays" begin
    by_fields(gain) = gradient(op -> sum(op(V)), FunctionOp(gain))[1].f.w
    @test by_fields(Gain(NDArray(2V))) == 10V
    @test tangents(ones(3), FunctionOp(Gain(2V)), V)[1].f.w == 10V
    @test grads_of(FunctionOp(FixedGain(NDArray(2V))), V) == (2V,)
    @test_throws "type parameter" Array(by_fields(FixedGain(NDArray(2V))))
end

# A rule that has its caller differentiate a closure, by a number and by what it captures.
outer(x::Vector{Float64}) = [sum(v .* x.^2) for v in x]

function ChainRulesCore.rrule(config::RuleConfig{>:HasReverseMode}, ::typeof(outer), x)
    parts = [rrule_via_ad(config, v -> (sum(v .* x.^2), :unused), v) for v in x]
    function outer_pullback(dy)
        found = [part[2](Tangent{Any}(d, NoTangent())) for (part, d) in zip(parts, dy)]
        return NoTangent(), last.(found) .+ sum(pair -> pair[1].x, found)
    end
    return [part[1][1] for part in parts], outer_pullback
end

# One whose inner function has a rule of its own.
twice(x) = 2 .* opaque(x)

function ChainRulesCore.rrule(config::RuleConfig{>:HasReverseMode}, ::typeof(twice), x)
    y, pull = rrule_via_ad(config, opaque, x)
    return 2y, dy -> pull(2dy)
end

forwards(x) = x.^2
ChainRulesCore.rrule(::RuleConfig{>:HasForwardsMode}, ::typeof(forwards), x) = error()

@testset "rules that take a RuleConfig" begin
    @test grads_of(FunctionOp(outer), V)[1] ≈ sum(abs2, V) .+ 2 .* V .* sum(V)
    @test curvature(FunctionOp(outer), V) ≈ 2 .* (V .+ V') + 2sum(V) * I
    @test grads_of(FunctionOp(twice), V)[1] ≈ 2 .* exp.(V)
    @test grads_of(FunctionOp(forwards), V) == (2V,)
end
