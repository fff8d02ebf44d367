# Derivatives of higher order. The Rust tests check those of each built-in operator.

using LinearAlgebra: Diagonal, I

include("../support/errors.jl")

const x = NDArray([1.0, 2.0, 3.0])

slope(f, x) = only(gradient(f, x))
cubes(x) = sum(x.^3)

@testset "jacobian" begin
    W = NDArray([1.0 2 3; 4 5 6])
    by_W, by_x = jacobian(*, W, x)
    @test Array(by_W) == kron([1 2 3], [1 0; 0 1]) && Array(by_x) == Array(W)
    @test Array(only(jacobian(permutedims, W))) == I(6)[[1, 3, 5, 2, 4, 6], :]
    @test Array(only(jacobian(sum, x))) == [1 1 1]
    @test Array(only(jacobian(copy, x'))) == I

    (J,) = jacobian(p -> p.x .* p.n, (; x, n = NDArray([1, 2, 3]), unused = [W], f = sin))
    @test Array(J.x) == Diagonal(1:3) && Array(J.unused[1]) == zeros(3, 6)
    @test J.n === J.f === nothing
    @test Array(only(@test_logs (:warn, r"does not depend") jacobian(_ -> x, W))) ==
        zeros(3, 6)

    @test size(only(jacobian(x -> x[1:0], x))) == (0, 3)
    @test size(only(jacobian(sum, NDArray(zeros(0))))) == (1, 0)
    @test eltype(only(jacobian(NDArray{Float64}, NDArray(Float32[1, 2])))) === Float32
    @test says(caught(() -> jacobian(x -> (x, x), x)), ArgumentError, "one array")
end

@testset "hessian" begin
    @test Array(hessian(cubes, x)) == Diagonal([6, 12, 18])
    @test Array(@test_logs hessian(sum, x)) == zeros(3, 3)
    @test Array(@test_logs hessian(identity, x[1:1])) == [0;;]
    @test Array(@test_logs slope(x -> sum(slope(sum, x)), x)) == zeros(3)
    @test size(hessian(cubes, NDArray(zeros(0)))) == (0, 0)
    @test hessian(sum, NDArray([1, 2])) === nothing
    @test says(caught(() -> hessian(copy, x)), ArgumentError, "one element")
    @test says(caught(() -> hessian(sum, (; x))), ArgumentError, "one NDArray")
    # The branch that is not taken has an infinite slope.
    softplus(x) = sum(ifelse.(x .> 20, x, log1p.(exp.(x))))
    @test Array(hessian(softplus, NDArray([0.0, 1000.0]))) == [0.25 0; 0 0]
end

@testset "pushforward" begin
    n = NDArray([1, 2, 3])
    y, dy = pushforward(
        (p, z) -> (product = p.x .* z, p.n, fixed = x),
        ((; x, n), x),
        ((x = [1.0, 0, 0], n = nothing), NDArray([0.0, 0, 2])),
    )
    @test Array(y.product) == [1, 4, 9] && Array(dy.product) == [1, 0, 6]
    @test dy.n === nothing && Array(dy.fixed) == zeros(3)
    along(f, at, direction) = Array(last(pushforward(f, (at,), (direction,))))
    @test along(cubes, x, nothing)[] == 0
    @test along(sum, NDArray(zeros(0)), zeros(0))[] == 0
    @test along(NDArray{Float64}, n, nothing) == zeros(3)
    @test (@test_logs along(x -> sign.(x), x, x)) == zeros(3)
    @test along(x -> sqrt.(x), NDArray([0.0, 4, 0]), [1.0, 1, 0]) == [Inf, 0.25, 0]
    @test says(caught(() -> pushforward(+, (x, x), (x,))), ArgumentError, "2 arguments")
    @test caught(() -> along(cubes, x, ones(2))) isa DimensionMismatch
end

struct Affine{T}
    gain::T
    bias::T
end

@testset "structs and dictionaries" begin
    affine(m) = m.gain .* x .+ m.bias
    (J,) = jacobian(affine, Affine(x, x))
    @test Array(J.gain) == Diagonal(1:3) && Array(J.bias) == I
    for direction in (Affine(x, x), (gain = x, bias = x))
        @test Array(last(pushforward(affine, (Affine(x, x),), (direction,)))) == [2, 6, 12]
    end
    (J,) = jacobian(d -> sum(k .* v for (k, v) in d), Dict(k => x for k in 1:40))
    @test all(k -> Array(J[k]) == k * I, 1:40)
end

@testset "they nest" begin
    @test Array(slope(x -> sum(hessian(cubes, x)), x)) == [6, 6, 6]
    @test Array(hessian(x -> sum(only(jacobian(cubes, x))), x)) == 6I
    directed(x) = last(pushforward(cubes, (x,), (x,)))
    @test Array(slope(directed, x)) == 9 .* [1, 4, 9]
    @test last(pushforward(directed, (x,), (ones(3),)))[] == 9 * 14
    @test Array(slope(v -> last(pushforward(cubes, (x,), (v,))), x)) == [3, 12, 27]
end

@testset "an inner derivative does not confuse its variable with the outer one's" begin
    for inner in (
            slope,
            (f, b) -> vec(only(jacobian(f, b))),
            (f, b) -> last(pushforward(f, (b,), ([1.0, 0, 0],))),
        )
        # Both are given the same array. The inner derivative of the sum is 1, and not 2.
        @test Array(slope(a -> sum(a .* inner(b -> sum(a .+ b), a)), x)) == [1, 1, 1]
        @test Array(slope(a -> sum(inner(b -> sum(a) * sum(b), a)[1:1]), x)) == [1, 1, 1]
    end
    @test Array(slope(a -> sum(hessian(b -> sum(a .* b .* b), a)), x)) == [2, 2, 2]
end

@testset "all orders share one forward call" begin
    many, mask = NDArray(ones(24)), Ref{Any}()
    dropped(x) = (y = dropout(x, 0.5); mask[] = stop_gradient(y); y)
    @test Array(only(jacobian(dropped, many))) == Diagonal(Array(mask[]))
    @test Array(hessian(cubes ∘ dropped, many)) == Diagonal(6 .* Array(mask[]).^3)
    @test ==(Array.(pushforward(dropped, (many,), (many,)))...)
    @test Array(hessian(x -> with_training(() -> cubes(dropped(x)), false), many)) == 6I

    data, (gain, bias) = NDArray([1.0 2 6]), (NDArray([2.0]), NDArray([0.0]))
    mean, variance = NDArray([0.0]), NDArray([1.0])
    normalised(data) = batchnorm(gain, bias, data, mean, variance, 0.5; eps = 0)
    hessian(cubes ∘ normalised, data)
    @test Array(mean) == [1.5]

    # Later changes to the statistics or the gain do not reach a call that has been recorded.
    mean .= 0
    variance .= 4
    frozen(data) = with_training(() -> normalised(data), false)
    @test Array(hessian(a -> (y = frozen(a); normalised(data); cubes(y)), data)) ==
        Diagonal([6, 12, 36])
    variance .= 4
    _, back = pullback(frozen, data)
    gain .= 0
    variance .= 1
    @test Array(slope(dy -> sum(only(back(dy))), data)) == [1 1 1]
end

@testset "loss layers" begin
    scores, label = NDArray([0.5; -1; 2;;]), NDArray([1.0])
    layer = operator("SoftmaxOutput")
    p = vec(Array(softmax(scores)))
    @test Array(hessian(s -> sum(layer(s, label)), scores)) ≈ Diagonal(p) - p * p'
    @test says(
        caught(() -> jacobian(s -> layer(s, label), scores)),
        ArgumentError,
        "loss layer",
    )
    @test says(
        caught(() -> pushforward(layer, (scores, label), (scores, nothing))),
        ArgumentError,
        "loss layer",
    )
    @test Array(hessian(s -> cubes(layer(s, label)), scores)) ≈ Diagonal(p) - p * p'
    # A perfect prediction has a gradient of zero, which is not its Jacobian either.
    regression = operator("LinearRegressionOutput")
    @test says(
        caught(() -> jacobian(s -> regression(s, scores), scores)),
        ArgumentError,
        "LinearRegressionOutput",
        "loss layer",
    )
    ignoring = FunctionOp(copy; backward = (dy, y, x) -> y .- 1)
    @test says(caught(() -> jacobian(ignoring, x)), ArgumentError, "jacobian", "loss layer")
    weighted = operator("SoftmaxOutput"; out_grad = true)
    @test says(
        caught(() -> slope(a -> sum(slope(s -> cubes(weighted(s, label)), a)), scores)),
        ArgumentError,
        "prediction is used too",
    )
end

@testset "layers in a graph" begin
    convolved = operator("Convolution"; kernel = (2, 2), num_filter = 2)(Variable(:data))
    normalised = operator("BatchNorm"; fix_gamma = false, use_global_stats = true)(
        convolved,
    )
    net = softmax(maxpool(relu.(normalised), (2, 2); stride = 1))
    data = NDArray(reshape(sin.(1:32), 4, 4, 1, 2))
    params = map(
        p -> NDArray(1.1 .+ reshape(cos.(1:length(p)), size(p))),
        NamedTuple(init_params(net; data = size(data))),
    )
    # This makes the plan in which the convolution takes in the next two layers, and has no gradient.
    y = net(params; data)
    @test Array(first(pushforward(data -> net(params; data), (data,), (data,)))) ≈ Array(y)
    @test check_gradient(a -> slope(data -> cubes(net(params; data)), a), data)
    # Only the outer gradient follows the graph's inputs.
    @test check_gradient(data -> slope(s -> cubes(s .* net(params; data)), y), data)
end

@testset "Float16, and layers on empty arrays" begin
    half = NDArray(reshape(Float16[1, 4, 2, 3], 2, 2, 1, 1))
    function frozen(a)
        gain = NDArray(eltype(a)[2])
        return with_training(() -> batchnorm(gain, gain, a, copy(gain), copy(gain)), false)
    end
    for f in (
            softmax,
            frozen,
            a -> maxpool(a, (1, 2)),
            operator("L2Normalization"),
            operator("LeakyReLU"; act_type = "gelu"),
        )
        H = hessian(cubes ∘ f, half)
        @test eltype(H) === Float16
        @test Array(H) ≈ Array(hessian(cubes ∘ f, NDArray{Float64}(half))) rtol = 0.02
    end
    none, pair = NDArray(zeros(2, 2, 2, 0)), NDArray(ones(2))
    for f in (
            softmax,
            operator("LRN"; nsize = 3),
            operator("Pooling"; kernel = (2, 2)),
            a -> operator("LayerNorm")(a, pair, pair),
            a -> batchnorm(pair, pair, a, copy(pair), copy(pair)),
        )
        y, dy = pushforward(f, (none,), (none,))
        @test size(Array(dy)) == size(y)
    end
end

@testset "through sparse storage" begin
    there_and_back(a) = cubes(NDArray(SparseNDArray(a)))
    @test Array(hessian(there_and_back, NDArray([1.0 0; 0 2]))) == Diagonal([6, 0, 0, 12])
end
