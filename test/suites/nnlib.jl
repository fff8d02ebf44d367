# The layers that have NNlib's names: on arrays, in graphs and in files, with two derivatives.

include("../support/errors.jl")
include("../support/nnlib.jl")

host(ys) = Any[Array(y) for y in listed(ys)]

function agree(ours::Vector, plain::Vector, rtol::Float64 = 1.0e-10)
    same(a, b) = size(a) == size(b) && isapprox(vec(a), vec(b); rtol)
    return length(ours) == length(plain) && all(map(same, ours, plain))
end

# One number that depends on every element of the results, and on its place.
function total(ys)
    flat = [vec(y) for y in listed(ys) if eltype(y) <: AbstractFloat]
    return sum(sum(tanh.(y .+ sin.(1:length(y)))) for y in flat)
end

@testset "$(case.name)" for case in CASES
    xs, path = draw(case, Float64), tempname()
    wanted, inputs = listed(case.plain(xs...)), Dict(variables(case) .=> NDArray.(xs))
    @test agree(host(case.ours(map(NDArray, xs)...)), wanted)
    for (T, rtol) in (Float32 => 1.0e-4, Float16 => 3.0e-2)
        ys = host(case.ours(map(NDArray, draw(case, T))...))
        @test eltype(ys[1]) == T && agree(ys[1:1], wanted[1:1], rtol)
    end

    save_checkpoint(path, 0, graph(case), inputs)
    @test agree(host(first(load_checkpoint(path, 0))(inputs)), wanted)
    export_case(path, case, xs)
    # ONNX rounds its attributes to `Float32`.
    @test agree(host(first(load_onnx(path))(inputs)), wanted, 1.0e-6)

    # The inputs move along a line, so that the derivatives are numbers.
    directions = [
        input isa Choice ? nothing : cos.(x)
        for (input, x) in zip(case.inputs, xs)
    ]
    moved(t) = [v === nothing ? x : x .+ t .* v for (x, v) in zip(xs, directions)]
    low, middle, high = (total(case.plain(moved(t)...)) for t in (-1.0e-4, 0.0, 1.0e-4))
    net, origin = graph(case), NDArray([0.0])
    for f in (case.ours, (xs...) -> net(Dict(variables(case) .=> xs)))
        slope(t) = sum(only(gradient(t -> total(f(moved(t)...)), t)))
        (; val, grad) = withgradient(slope, origin)
        @test val[] ≈ (high - low) / 2.0e-4 rtol = 1.0e-4
        @test grad[1][1] ≈ (high - 2middle + low) / 1.0e-8 rtol = 1.0e-3 atol = 1.0e-4
    end
end

@testset "activations of numbers" begin
    for f in (gelu, swish, softplus, leakyrelu), T in (Float16, Float32, Float64, Int8)
        x = T[-100, -3, 0, 1, 100]
        y = f.(NDArray(x))
        @test eltype(y) == float(T) == typeof(f(x[1]))
        @test all(isapprox.(Array(y), f.(x); rtol = 100eps(float(T)), atol = 1.0e-30))
        f === leakyrelu || @test Array(f(Variable(:x))(; x)) == Array(y)
    end
    # In a function that only Julia knows, they have the slopes of the engine's kernels.
    x = NDArray([-800.0, -1.0, 0.0, 2.0, 800.0])
    for f in (gelu, swish, softplus, leakyrelu, x -> leakyrelu(-1.0, x))
        opaque(x) = isnan(x) ? throw(KeyError(0)) : f(x)
        slopes = Array(only(gradient(x -> sum(opaque.(x)), x)))
        @test slopes ≈ (f.(Array(x)) - f.(Array(x) .- 1.0e-7)) / 1.0e-7 atol = 1.0e-5
    end
    @test Array(only(gradient(x -> sum(gelu.(x)), NDArray(Float16[-600, 600])))) == [0, 1]
end

@testset "infinities" begin
    x = NDArray([-Inf -Inf Inf 1.0e308; -Inf 2.0 1.0 1.0e308])
    @test Array(logsumexp(x; dims = 1)) == [-Inf 2 Inf 1.0e308]
    @test Array(logsumexp(x; dims = 3)) == Array(x)
    @test logsumexp(NativeOps.zeros(0))[] == -Inf
    (; val, grad) = withgradient(
        x -> logitcrossentropy(x, [0, 1, 0]),
        NDArray([0, 0, -Inf]),
    )
    @test val[] ≈ log(2) && Array(grad[1]) ≈ [0.5, -0.5, 0]
    @test logitcrossentropy([0, -Inf], [0, 1])[] == Inf
    @test logitcrossentropy(zeros(2, 3), (1:2) .== [1 2 2])[] ≈ log(2)
end

@testset "the weights of attention are dropped before they are used" begin
    x = NDArray([1.0 0.0; 0.0 0.0])
    y, α = dot_product_attention(zero(x), x, x; fdrop = α -> α .* [4, 0])
    @test Array(y) == [2 2; 0 0] && Array(α)[:, :, 1] == [2 2; 0 0]
end

@testset "a graph infers the weights of a norm" begin
    x, g, b = Variable.((:x, :gamma, :beta))
    for (y, dims) in (layernorm(g, b, x; dims = 2) => (1, 3), groupnorm(g, b, x, 2) => (4,))
        params = init_params(y; x = (2, 3, 4, 5))
        @test Array(params[:gamma]) == ones(dims) && Array(params[:beta]) == zeros(dims)
    end
end

@testset "a norm of huge numbers is that of small ones" begin
    x, v, w = (Float32.(reshape(1.5 .+ sin.(k .* (1:240).^2), 15, 4, 4)) for k in 1:3)
    g, b = NDArray(Float32[1, 2, 3, 4]), NDArray(Float32[4, 3, 2, 1])
    for f in (
            x -> groupnorm(g, b, x, 2; eps = 0),
            x -> layernorm(g', b', x; dims = 2, eps = 0),
            x -> layernorm(nothing, nothing, x; dims = (1, 3), eps = 0),
            x -> layernorm(nothing, nothing, x; eps = 0),
            x -> with_training(() -> batchnorm(g, b, x, zero(g), zero(g); eps = 0), true),
            operator("L2Normalization"; eps = 0),
            operator("LRN"; nsize = 3, alpha = 1, beta = 0.5, knorm = 0),
        )
        # None of these changes with `scale`.
        function results(scale::Float32)
            at, along = NDArray(x .* scale), NDArray(v .* scale)
            slope(x) = only(gradient(x -> sum(f(x) .* w), x))
            y, moved = pushforward(f, (at,), (along,))
            curve, = gradient(x -> sum(slope(x) .* along), at)
            return Any[
                Array(y),
                Array(moved),
                Array(slope(at)) .* scale,
                Array(curve) .* scale,
            ]
        end
        @test agree(results(2.0f0^70), results(1.0f0), 1.0e-4)
        # Here even the sums overflow.
        @test Array(f(NDArray(x .* 2.0f0^126))) ≈ Array(f(NDArray(x)))
    end
    # Nothing is wider than `Float64`, but its overflow must not pass for a number.
    wide, scale = NDArray(x .* 1.0e200), NativeOps.ones(Float64, 4)
    for y in (
            groupnorm(scale, scale, wide, 2),
            layernorm(nothing, nothing, wide),
            layernorm(nothing, nothing, wide; dims = (1, 3)),
            with_training(
                () -> batchnorm(scale, scale, wide, zero(scale), zero(scale)),
                true,
            ),
            operator("L2Normalization")(wide),
            operator("LRN"; nsize = 3)(wide),
        )
        @test all(isnan, Array(y))
    end
    # An infinity in the data is no overflow.
    for op in (operator("L2Normalization"), operator("LRN"; nsize = 3)), T in (
            Float32,
            Float64,
        )
        @test isequal(vec(Array(op(reshape(T[1, Inf, 2], 1, 1, 3, 1)))), [0, NaN, 0])
    end
    @test mean(NDArray(fill(2.0f0^127, 4)))[] == 2.0f0^127
end

@testset "a large offset costs a norm no digits" begin
    for len in (7, 384, 5000)
        @test iszero(Array(layernorm(nothing, nothing, NDArray(fill(1.234567f6, len, 3)))))
        x = 4096 .+ Float32.(mod.((1:len).^2, 5)) .* ones(Float32, 1, 40)
        g, w = NativeOps.randn(len), NativeOps.randn(len, 40)
        function results(T)
            loss(g, x) = sum(layernorm(g, g, x) .* NDArray{T}(w))
            return Array.(gradient(loss, NDArray{T}(g), NDArray{T}(x)))
        end
        @test all(isapprox.(results(Float32), results(Float64); rtol = 1.0e-3))
    end
end

@testset "the rows of large matrices give what their columns do: $dims" for dims in (
        (200, 700, 2),
        (50_001, 3, 1),
        (129, 1100, 1),
    )
    x, w = (NDArray(randn(dims)) for _ in 1:2)
    g, b = (NDArray(randn(dims[2])) for _ in 1:2)
    turn(a) = permutedims(a, (2, 1, 3))
    norm(g, b, x, d) = operator("LayerNorm"; axis = -d, output_mean_var = true)(x, g, b)
    for layer in (
            (g, b, x, d) -> softmax(x; dims = d) .* sum(g .* b),
            (g, b, x, d) -> logsoftmax(x; dims = d) .* sum(g .* b),
            (g, b, x, d) -> norm(g, b, x, d)[1],
        )
        y, back = pullback((g, b, x) -> layer(g, b, x, 2), g, b, x)
        z, turned_back = pullback((g, b, x) -> turn(layer(g, b, turn(x), 1)), g, b, x)
        for (found, expected) in zip((y, back(w)...), (z, turned_back(w)...))
            @test Array(found) ≈ Array(expected) rtol = 1.0e-10
        end
    end
    @test Array(norm(g, b, x, 2)[2]) ≈ sum(Array(x); dims = 2) / dims[2]
end

@testset "a layer's result is the caller's own" begin
    x = NDArray(Float32[1 2; 3 5;;;])
    y = upsample_nearest(x, (1,))
    y .= 0
    @test Array(x) == [1 2; 3 5;;;]
    # A softmax needs its result for its gradient, so that one is a copy.
    weights(x) = dot_product_attention(x, x, x)[2]
    doubled(x) = (α = weights(x); α .*= 2; sum(abs2, α))
    plain(x) = 4 * sum(abs2, weights(x))
    @test Array(gradient(doubled, x)[1]) ≈ Array(gradient(plain, x)[1])
    for f in (
            h -> groupnorm(nothing, nothing, h, 1),
            h -> layernorm(nothing, nothing, h; dims = (1, 2)),
        )
        in_place(x) = (h = copy(x); h .+= f(h); sum(abs2, h))
        @test gradient(in_place, x)[1] ≈ gradient(x -> sum(abs2, x .+ f(x)), x)[1]
    end
end

@testset "the gradient through an empty array is zero, with no warning" begin
    g, x = NativeOps.ones(4), NativeOps.ones(4, 4, 0)
    for f in (
            (g, x) -> layernorm(g, nothing, x),
            (g, x) -> layernorm(g, nothing, x; dims = 3),
            (g, x) -> groupnorm(g, g, x, 2),
            (g, x) -> logsumexp(x .* g; dims = 1),
        )
        net = f(Variable(:g), Variable(:x))
        for h in (f, (g, x) -> net(; g, x))
            @test size(@test_logs(only(gradient(x -> sum(h(g, x)), x)))) == size(x)
            @test Array(@test_logs(only(gradient(g -> sum(h(g, x)), g)))) == zeros(4)
        end
        path = tempname()
        save_onnx(path, net, (; g); x = size(x))
        @test size(first(load_onnx(path))()) == size(f(g, x))
    end
    @test_logs (:warn, r"does not depend") gradient(_ -> sum(layernorm(g, g, x)), g)
end

@testset "indices" begin
    x = reshape(collect(1:12), 2, 3, 2)
    pairs = [(3, 1), (1, 2), (3, 1)]
    for idx in ((pairs,), (CartesianIndex.(pairs),), (NDArray([3, 1, 3]), [1, 2, 1]))
        @test Array(gather(NDArray(x), idx...)) == [5 7 5; 6 8 6]
    end
    @test Array(gather(x, NDArray(UInt8[2]))) == x[:, :, 2:2]
    @test size(gather(x, Int[])) == (2, 3, 0)
    @test Array(scatter(+, [1, 2, 4], pairs)) == [0 2; 0 0; 5 0]
    @test Array(scatter(+, [true, true], 2:3; dstsize = 4)) == [0, 1, 1, 0]
    @test Array(scatter(max, [true, false], [1, 3])) == [true, false, false]
    @test Array(scatter(+, [2^60 + 1, 2], [1, 1])) == [2^60 + 3]
    @test Array(scatter(mean, [1, 2], [1, 1])) == [1.5]
    @test Array(scatter(min, [1.0, NaN, 2.0], [3, 3, 1])) |> isequal([2, Inf, NaN])
    for op in (max, min), zeros in ([0.0, -0.0], [-0.0, 0.0])
        @test only(Array(scatter(op, zeros, [1, 1]))) === op(zeros...)
    end
    @test Array(scatter(max, [2^60, 2^60 + 1, -5], [1, 1, 2])) == [2^60 + 1, -5]
    tied, = gradient(x -> sum(scatter(max, x, [2, 2, 2, 4])), NDArray([1.0, 3, 3, -Inf]))
    @test Array(tied) == [0, 1, 0, 1]
    @test size(scatter(*, zeros(2, 0), Int[])) == (2, 0)
    @test Array(scatter(max, zeros(0), Int[]; dstsize = 1)) == [-Inf]
    # The data decides the size.
    src, idx = [5, 7, 6], NDArray([3, 1, 3])
    @test Array(scatter(max, src, idx)) == [7, typemin(Int), 6]
    @test Array(scatter(+, Variable(:src), Variable(:idx))(; src, idx)) == [7, 0, 11]
    @test host(topk(Int8[1, 3, 3, 1], 3)) == [[3, 3, 1], [2, 3, 1]]
    @test host(topk(Int8[1, 3, 3, 1], 3; rev = false)) == [[1, 1, 3], [1, 4, 2]]
    scores = Float32[
        mod(i^2 + 7j, 41) == 0 ? NaN : mod(i * j, 53)
        for i in 1:300, j in 1:40
    ]
    scores[:, 1], scores[:, 2] = 1:300, 300:-1:1
    for k in (1, 7, 150, 151, 300), rev in (true, false)
        wanted = stack(column -> sortperm(column; rev)[1:k], eachcol(scores))
        @test Array(topk(scores, k; rev)[2]) == wanted
        @test Array(topk(permutedims(scores), k; rev, dims = 2)[2]) == wanted'
    end
    for bad in (0, 3), y in (
            gather(x, NDArray([bad])),
            scatter(max, [1], NDArray([bad]); dstsize = 2),
        )
        @test says(failure(y), OperatorError, "outside a dimension of length 2")
    end
end

@testset "mistakes" begin
    o(dims::Int...) = NativeOps.ones(dims...)
    x, attend = o(4, 3, 2), dot_product_attention
    for (type, text, call) in [
            (DimensionMismatch, "(4, 3, 2) and (4, 3, 2)", () -> batched_mul(x, x)),
            (
                DimensionMismatch,
                "(4, 3, 2) and (3, 1, 3)",
                () -> batched_mul(x, o(3, 1, 3)),
            ),
            (DimensionMismatch, "(4, 3, 2) and (3,)", () -> batched_mul(x, o(3))),
            (DimensionMismatch, "for 3 heads", () -> attend(x, x, x; nheads = 3)),
            (DimensionMismatch, "for 0 heads", () -> attend(x, x, x; nheads = 0)),
            (DimensionMismatch, "k has size (4, 3, 1)", () -> attend(x, o(4, 3, 1), x)),
            (DimensionMismatch, "v has size (4, 5, 2)", () -> attend(x, x, o(4, 5, 2))),
            (
                DimensionMismatch,
                "broadcast to (3, 3, 1, 2)",
                () -> attend(x, x, x; mask = trues(3, 3, 2)),
            ),
            (DimensionMismatch, "g has size (3,)", () -> layernorm(o(3), nothing, x)),
            (ArgumentError, "eps is -1", () -> layernorm(nothing, nothing, x; eps = -1)),
            (
                ArgumentError,
                "no dimension 0",
                () -> layernorm(nothing, nothing, x; dims = 0),
            ),
            (DimensionMismatch, "make 2 groups", () -> groupnorm(nothing, nothing, x, 2)),
            (DimensionMismatch, "b has size (4,)", () -> groupnorm(nothing, o(4), x, 3)),
            (DimensionMismatch, "y has size (4,)", () -> logitcrossentropy(x, o(4))),
            (DimensionMismatch, "(4out, out)", () -> lstm(x, o(6, 4), o(6, 2))),
            (DimensionMismatch, "must have (6, 4)", () -> gru(x, o(4, 6), o(6, 2))),
            (
                DimensionMismatch,
                "state has size (2, 3)",
                () -> gru(x, o(6, 4), o(6, 2); state = o(2, 3)),
            ),
            (DimensionMismatch, "(in, length)", () -> gru(o(4), o(6, 4), o(6, 2))),
            (ArgumentError, "either a scale or a size", () -> upsample(x)),
            (ArgumentError, "cannot scale by 1.5", () -> upsample(x, 1.5)),
            (ArgumentError, "nearest, linear", () -> upsample(x, 2; mode = :cubic)),
            (ArgumentError, "-2 is no positive", () -> upsample_linear(x, -2)),
            (DimensionMismatch, "the last two", () -> upsample_bilinear(x; size = (8, 6))),
            (DimensionMismatch, "divides 6", () -> upsample(x; size = 6)),
            (DimensionMismatch, "at least 3 dimensions", () -> upsample(o(2, 2), 2)),
            (
                ArgumentError,
                "outpad is 2",
                () -> conv_transpose(x, o(1, 1, 3); stride = 2, outpad = 2),
            ),
            (DimensionMismatch, "(1, 1, 3)", () -> conv_transpose(x, o(1, 1, 2))),
            (BoundsError, "[3]", () -> gather(x, [1, 3])),
            (BoundsError, "[0]", () -> scatter(+, x, [1, 0])),
            (ArgumentError, "not Float64", () -> gather(x, [1.0])),
            (ArgumentError, "not Bool", () -> gather(x, NDArray([true]))),
            (ArgumentError, "or mean", () -> scatter(hypot, x, [1, 1])),
            (DimensionMismatch, "src has size (4, 3, 2)", () -> scatter(+, x, [1, 1, 1])),
            (
                DimensionMismatch,
                "dstsize (4, 2)",
                () -> scatter(+, x, [1, 1]; dstsize = (4, 2)),
            ),
            (ArgumentError, "init is 0.5", () -> scatter(+, [1], [1]; init = 0.5)),
            (ArgumentError, "k is 0", () -> topk(x, 0)),
            (DimensionMismatch, "no 5 elements", () -> topk(x, 5)),
            (
                ArgumentError,
                "make the array a Variable",
                () -> batched_mul(Variable(:a), x),
            ),
        ]
        @test says(caught(call), type, text)
    end
end
