using Random, Statistics

const rng = Xoshiro(1)
sample(dims::Int...) = randn(rng, dims...)

# The windows of `x` padded with `fill`, as an array over the outputs' widths and heights.
function windows(x::Array{Float64, 4}, kernel, stride, pad, dilation, fill::Float64)
    padded = Base.fill(fill, (size(x)[1:2] .+ 2 .* pad)..., size(x, 3), size(x, 4))
    padded[pad[1] .+ axes(x, 1), pad[2] .+ axes(x, 2), :, :] = x
    starts(d) = 1:stride[d]:(size(padded, d) - dilation[d] * (kernel[d] - 1))
    taps(d, start) = range(start; step = dilation[d], length = kernel[d])
    return [padded[taps(1, i), taps(2, j), :, :] for i in starts(1), j in starts(2)]
end

# `f(window, channel, image)` for each output.
function slide(f, patches::Matrix, channels::Int)
    indices = CartesianIndices((size(patches)..., channels, size(patches[1], 4)))
    return Float64[f(patches[i[1], i[2]], i[3], i[4]) for i in indices]
end

x = sample(9, 7, 4, 2)

@testset "conv takes its sizes in Julia's order" begin
    w, b = sample(3, 2, 2, 6), sample(6)
    stride, pad, dilation = (2, 1), (1, 0), (1, 2)
    wanted = slide(windows(x, (3, 2), stride, pad, dilation, 0.0), 6) do patch, c, n
        return b[c] + sum(patch[:, :, c <= 3 ? (1:2) : (3:4), n] .* w[:, :, :, c])
    end
    layer(x, w, b) = conv(x, w, b; stride, pad, dilation, groups = 2)
    @test Array(layer(NDArray(x), NDArray(w), NDArray(b))) ≈ wanted
    graph = layer(Variable(:x), Variable(:w), Variable(:b))
    @test Array(graph(Dict(:w => NDArray(w), :b => NDArray(b)); x = NDArray(x))) ≈ wanted

    # The sum is linear in the weights.
    dw, db = gradient((w, b) -> sum(layer(NDArray(x), w, b)), NDArray(w), NDArray(b))
    @test sum(Array(dw) .* w) + sum(Array(db) .* b) ≈ sum(wanted)

    signal = conv(reshape([1, 2, 3], 3, 1, 1), reshape([10.0, 1.0], 2, 1, 1); pad = (1, 1))
    @test vec(Array(signal)) == [1, 12, 23, 30]
end

@testset "pooling" begin
    pooled(f, fill) = slide(windows(x, (3, 2), (2, 1), (1, 0), (1, 1), fill), 4) do p, c, n
        return f(p[:, :, c, n])
    end
    settings = (; stride = (2, 1), pad = (1, 0))
    @test Array(maxpool(NDArray(x), (3, 2); settings...)) == pooled(maximum, -Inf)
    @test Array(meanpool(NDArray(x), (3, 2); settings...)) ≈ pooled(mean, 0.0)
    graph = meanpool(Variable(:x), (3, 2); settings..., count_include_pad = false)
    @test Array(graph(; x = NDArray(x))) ≈ pooled(p -> mean(filter(!isnan, p)), NaN)
    @test size(maxpool(NDArray(x), 2)) == (4, 3, 4, 2)
end

@testset "batchnorm" begin
    g, b, running = sample(4), sample(4), (NDArray(zeros(4)), NDArray(ones(4)))
    layer() = Array(batchnorm(
        NDArray(g),
        NDArray(b),
        NDArray(x),
        running...,
        0.25;
        eps = 0,
    ))
    function normalised(μ, v)
        return [(x[i] - μ[i[3]]) / sqrt(v[i[3]]) * g[i[3]] + b[i[3]] for i in keys(x)]
    end
    channels = [x[:, :, c, :] for c in 1:4]
    μ, v = mean.(channels), var.(channels; corrected = false)
    @test with_training(layer, true) ≈ normalised(μ, v)
    @test layer() ≈ normalised(0.25μ, 0.75 .+ 0.25v)
end

@testset "dropout" begin
    ones = NDArray(fill(1.0, 3, 3, 20, 20))
    draw() = (
        NativeOps.seed!(1);
        Array(with_training(() -> dropout(ones, 0.5; dims = 3:4), true))
    )
    y = draw()
    @test sort(unique(y)) == [0, 2] && y == draw()
    @test all(i -> y[i] == y[1, 1, i[3], i[4]], keys(y))
    @test Array(dropout(ones, 0.5)) == Array(ones)
end

@testset "mistakes" begin
    a, w = NDArray(x), NDArray(sample(3, 2, 4, 6))
    for (call, type, text) in [
            (() -> conv(a, NDArray(sample(3, 2, 5, 6))), DimensionMismatch, "(3, 2, 4, 6)"),
            (() -> conv(a, w; stride = (0, 1)), ArgumentError, "stride is (0, 1)"),
            (() -> conv(a, w; stride = (1, 1, 1)), ArgumentError, "or 2 of them"),
            (() -> conv(a, w; pad = (0, 1, 0, 0)), ArgumentError, "Pad"),
            (() -> conv(Variable(:x), w), ArgumentError, "make the array a Variable"),
            (() -> maxpool(a, (2, 8)), DimensionMismatch, "spans (2, 8)"),
            (() -> dropout(a, 2), ArgumentError, "between 0 and 1"),
        ]
        @test_throws type call()
        @test_throws text call()
    end
end

@testset "a bad batch at inference leaves the running statistics good" begin
    for T in (Float64, Float16)
        scale, shift, running... = [NDArray(ones(T, 2)) for _ in 1:4]
        bad = sqrt.(NDArray(fill(T(-1), 2, 3)))
        @test_throws OperatorError wait(batchnorm(scale, shift, bad, running..., 0.1))
        @test Array.(running) == [[1, 1], [1, 1]]
    end
end

@testset "older operators keep their own meaning" begin
    x = NDArray(reshape(Float32[-1, -2, -3, -3], 2, 2, 1, 1))
    old_pool(; attributes...) = operator("Pooling_v1"; kernel = (2, 2), attributes...)
    @test Array(old_pool(; pad = (0, 1))(x))[:] == [0, -1, 0]
    @test Array(gradient(x -> sum(old_pool()(-x)), x)[1])[:] == [0, 0, -1, -1]
    overhanging = old_pool(;
        pool_type = "avg",
        pooling_convention = "full",
        stride = (2, 2),
    )
    @test Array(overhanging(NativeOps.ones(3, 2, 1, 1)))[:] == [1, 0.5]

    norm = operator("BatchNorm_v1"; output_mean_var = true)
    parameters = [NativeOps.ones(1) for _ in 1:4]
    @test Array(with_training(() -> norm(x, parameters...)[3], true)) == [0.6875]
    for (name, slope) in ("MakeLoss" => 3, "make_loss" => 1)
        loss = operator(name; grad_scale = 3)
        @test Array(gradient(x -> sum(loss(x)), x)[1])[:] == fill(slope, 4)
    end
end

@testset "random operators check their parameters" begin
    for scale in (-1, NaN)
        @test_throws ArgumentError operator("_random_normal"; scale)
    end
    for (low, high) in (3 => 1, 0 => NaN)
        @test_throws ArgumentError operator("_random_uniform"; low, high)
    end
end

@testset "padding and enlarging many planes" begin
    x = reshape(Float64.(1:(9 * 7 * 40 * 30)), 9, 7, 40, 30)
    pad(mode) = operator("Pad"; mode, pad_width = (0, 0, 0, 0, 1, 2, 3, 0))
    nearest = operator("UpSampling"; scale = 2, sample_type = "nearest", num_args = 1)
    for (op, rows, columns) in (
            (pad("reflect"), [4; 3; 2; 1:9], [2; 1:7; 6; 5]),
            (pad("edge"), [1; 1; 1; 1:9], [1; 1:7; 7; 7]),
            (nearest, cld.(1:18, 2), cld.(1:14, 2)),
        )
        y, back = pullback(op, NDArray(x))
        @test Array(y) == x[rows, columns, :, :]
        copies = [count(==(i), rows) * count(==(j), columns) for i in 1:9, j in 1:7]
        @test Array(only(back(y))) == x .* copies
    end
    padded = zeros(12, 10, 40, 30)
    padded[4:12, 2:8, :, :] = x
    @test Array(pad("constant")(NDArray(x))) == padded
end

@testset "exponential activations in Float32" begin
    x = Float32[-Inf; -90:0.01:5; -1.0f-20; 1.0f-20; Inf; NaN]
    for act_type in ("elu", "selu")
        results = map((Float32, Float64)) do T
            y, back = pullback(operator("LeakyReLU"; act_type), NDArray{T}(x))
            return [Array(y); Array(only(back(NativeOps.ones(T, length(x)))))]
        end
        @test all(isapprox.(results...; rtol = 1.0e-6, atol = 1.0e-44, nans = true))
    end
end
