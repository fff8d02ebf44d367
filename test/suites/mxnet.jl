# What the comparison with MXNet cannot show of the operators of its larger models: random draws, what
# MXNet runs only on a GPU, inference, and bad input.

using Random, Statistics

call(name, inputs...; attrs...) = operator(name; attrs...)(map(NDArray, inputs)...)

function refuses(text, name, inputs...; attrs...)
    try
        y = call(name, inputs...; attrs...)
        Array(y isa Tuple ? y[1] : y)
    catch exception
        return occursin(text, sprint(showerror, exception))
    end
    return false
end

@testset "each distribution has its mean and variance" begin
    NativeOps.seed!(1)
    for (name, parameters, center, variance) in [
            ("uniform", (1, 4), 2.5, 0.75),
            ("normal", (-2, 3), -2, 9),
            ("exponential", (4,), 0.25, 0.0625),
            ("gamma", (2, 3), 6, 18),
            ("poisson", (3,), 3, 3),
            ("negative_binomial", (3, 0.25), 9, 36),
            ("generalized_negative_binomial", (2, 0.5), 2, 4),
        ]
        draws = Array(call(
            "_sample_$name",
            (Float32[p] for p in parameters)...;
            shape = 20_000,
        ))
        @test mean(draws) ≈ center rtol = 0.05
        @test var(draws) ≈ variance rtol = 0.1
    end
    draws = Array(call("_sample_multinomial", Float32[0.2, 0, 0.5, 0.3]; shape = 20_000))
    @test [mean(draws .== class) for class in 0:3] ≈ [0.2, 0, 0.5, 0.3] atol = 0.02
    draws, tries = Array.(call("_sample_unique_zipfian"; range_max = 50, shape = (200, 8)))
    @test all(allunique, eachcol(draws)) && all(in(0:49), draws) && all(>=(8), tries)
    @test count(<(7), draws) > 3count(>=(43), draws)
    @test refuses("no distribution", "_sample_poisson", Float32[-1])
end

@testset "RNN" begin
    attrs = (; mode = "gru", state_size = 4, num_layers = 2, bidirectional = true)
    net = operator("RNN"; attrs...)(Variable(:x); name = :rnn)
    params = init_params(net; x = (3, 2, 5))
    @test size(params[:rnn_parameters]) == (552,) && size(params[:rnn_state]) == (4, 2, 4)

    rng = Xoshiro(1)
    x, weights, state = randn(rng, 3, 2, 5), randn(rng, 552) ./ 3, randn(rng, 4, 2, 4)
    y, final = Array.(call(
        "RNN",
        x,
        weights,
        state,
        [5, 3];
        attrs...,
        state_outputs = true,
        use_sequence_length = true,
    ))
    short = Array.(call(
        "RNN",
        x[:, 2:2, 1:3],
        weights,
        state[:, 2:2, :];
        attrs...,
        state_outputs = true,
    ))
    @test y[:, 2:2, 1:3] ≈ short[1] && final[:, 2:2, :] ≈ short[2] && iszero(y[:, 2, 4:5])

    dropped(training) = Array(with_training(
        () -> call("RNN", x, weights, state; attrs..., p = 0.5),
        training,
    ))
    @test dropped(false) == Array(call("RNN", x, weights, state; attrs...)) != dropped(true)
    @test refuses(
        "parameters has shape (551,), but must have (552,)",
        "RNN",
        x,
        weights[2:end],
        state;
        attrs...,
    )
end

@testset "bad input" begin
    x, image = ones(Float32, 4, 2, 3), ones(Float32, 3, 3, 1, 1)
    lengths = (; use_sequence_length = true)
    @test refuses("index -1", "SequenceLast", x, Float32[0, 1]; lengths...)
    @test refuses("outside", "SequenceReverse", x, Float32[4, 1]; lengths...)
    @test refuses(
        "sequence_length has shape (3,)",
        "SequenceMask",
        x,
        Float32[1, 1, 1];
        lengths...,
    )
    @test refuses("index 4", "CTCLoss", x, Float32[1 4])
    @test refuses("index 2", "gather_nd", x, Float32[0 2])
    @test refuses("k is 5", "topk", x; k = 5)
    @test refuses("cannot hold 300", "argsort", ones(300); dtype = UInt8)
    @test refuses("do not lead", "_arange"; start = 0, stop = 3, step = 0)
    @test refuses("has no 5 elements", "slice_like", x, ones(5, 2, 3))
    @test refuses("lacks the score", "_contrib_box_nms", x)
    @test refuses("3 equal parts", "_contrib_interleaved_matmul_selfatt_qk", x; heads = 2)
    @test refuses("a side of 0", "_contrib_AdaptiveAvgPooling2D", image; output_size = 0)
    pooling = (; pooled_size = (2, 2), spatial_scale = 1)
    region(numbers...) = reshape(Float32[numbers...], 5, 1)
    @test refuses(
        "lies in image 1",
        "_contrib_ROIAlign",
        image,
        region(1, 0, 0, 1, 1);
        pooling...,
    )
    @test refuses(
        "not finite",
        "_contrib_ROIAlign",
        image,
        region(0, 0, 0, NaN, 1);
        pooling...,
    )
    @test iszero(Array(call(
        "_contrib_ROIAlign",
        image,
        region(-1, 0, 0, 1, 1);
        pooling...,
    )))
end

@testset "foreach" begin
    function loop(; states = "[1]")
        path = tempname()
        write(
            path,
            """{"heads": [[2, 0], [2, 1]], "nodes": [
            {"op": "null", "name": "x", "inputs": []}, {"op": "null", "name": "start", "inputs": []},
            {"op": "_foreach", "name": "sums", "inputs": [[0, 0], [1, 0]],
             "attrs": {"in_data_locs": "[0]", "in_state_locs": "$states", "remain_locs": "[]",
                       "num_out_data": "1", "ctx_group": "first"},
             "subgraphs": [{"heads": [[2, 0], [2, 0]], "nodes": [
                {"op": "null", "name": "a", "inputs": []}, {"op": "null", "name": "b", "inputs": []},
                {"op": "elemwise_add", "name": "sum", "inputs": [[0, 0], [1, 0]]}]}]}]}""",
        )
        return load_graph(path)
    end
    @test Array.(loop()(; x = [1.0 2 3; 4 5 6], start = [0.0, 10])) ==
        ([1 3 6; 14 19 25], [6, 25])
    @test_throws "do not fit a subgraph of 2 inputs" loop(; states = "[2]")
    @test_throws "not zero" loop()(; x = ones(2, 0), start = ones(2))
end
