let cases = Case[]
    add(name, inputs...; train = true, T = Float32, backward = true, attrs...) = push!(
        cases,
        Case(name, inputs...; train, T, backward, attrs),
    )
    image, signal, matrix = (2, 4, 9, 11), (2, 4, 13), (5, 6)

    windows = [
        (; kernel = (1, 1)),
        (; kernel = (1, 1), stride = (2, 2)),
        (; kernel = (3, 3), pad = (1, 1)),
        (; kernel = (2, 5), stride = (3, 2), pad = (0, 2)),
        (; kernel = (3, 2), stride = (1, 2), pad = (1, 0), dilate = (2, 3)),
        (; kernel = (3,), stride = (2,), pad = (1,), dilate = (2,)),
    ]
    for window in windows, num_group in (1, 2, 4)
        data, kernel = length(window.kernel) == 1 ? signal : image, window.kernel
        attrs = (; window..., num_filter = 8, num_group, no_bias = false)
        add("Convolution", data, (8, 4 ÷ num_group, kernel...), (8,); attrs...)
        add("Deconvolution", data, (4, 8 ÷ num_group, kernel...), (8,); attrs...)
    end
    same = (; kernel = (3, 3), pad = (1, 1), no_bias = true)
    add("Convolution", (2, 20, 9, 10), (24, 20, 3, 3); same..., num_filter = 24)
    add("Convolution", image, (4, 1, 3, 3); same..., num_filter = 4, num_group = 4)
    add("Convolution", image, (3, 4, 3, 3); same..., num_filter = 3, T = Float64)
    # Float64 takes MXNet's own kernels. MKL-DNN's refuse target_shape, and their gradient of a mean
    # that overhangs the padding disagrees with the forward pass.
    for size in [(; adj = (1, 0)), (; target_shape = (18, 21), T = Float64)]
        attrs = (; kernel = (3, 3), stride = (2, 2), num_filter = 2, size...)
        add("Deconvolution", image, (4, 2, 3, 3); attrs...)
    end

    for pool_type in ("max", "avg", "sum")
        for pooling_convention in ("valid", "full")
            T = (pool_type, pooling_convention) == ("avg", "full") ? Float64 : Float32
            attrs = (; pool_type, pooling_convention, T)
            add("Pooling", image; kernel = (2, 2), stride = (2, 2), attrs...)
            add("Pooling", image; kernel = (3, 4), stride = (3, 2), pad = (1, 1), attrs...)
            add("Pooling", signal; kernel = (4,), stride = (2,), attrs...)
        end
        add("Pooling", image; pool_type, global_pool = true, kernel = (2, 2))
    end
    for pooling_convention in ("valid", "full")
        attrs = (; pool_type = "avg", count_include_pad = false, pooling_convention)
        add("Pooling", image; kernel = (3, 4), stride = (3, 2), pad = (1, 1), attrs...)
    end
    add("Pooling", ones(Float32, 4, 4, 1, 1); kernel = (2, 2))

    for pool_type in ("max", "avg", "sum"), pooling_convention in ("valid", "full")
        attrs = (; pool_type, pooling_convention, kernel = (3, 4), stride = (3, 2))
        add("Pooling_v1", image; attrs...)
        add("Pooling_v1", within(image, -1, 0.2); pad = (2, 1), attrs...)
        # Whole numbers tie, with each other and with the padding.
        add(
            "Pooling_v1",
            Float32.(rand(Xoshiro(1), -2:0, reverse(image)));
            pad = (1, 1),
            attrs...,
        )
        add("Pooling_v1", within(image, -2, -1); global_pool = true, pad = (1, 1), attrs...)
    end

    statistics(n) = ((n,), (n,), (n,), within((n,), 0.5, 2))
    add("BatchNorm", image, statistics(4)...)
    add(
        "BatchNorm",
        image,
        statistics(4)...;
        fix_gamma = false,
        eps = 1.0e-5,
        momentum = 0.6,
    )
    add("BatchNorm", image, statistics(4)...; fix_gamma = false, use_global_stats = true)
    add("BatchNorm", image, statistics(4)...; fix_gamma = false, train = false)
    add("BatchNorm", image, statistics(11)...; fix_gamma = false, axis = -1)
    add("BatchNorm", matrix, statistics(6)...; fix_gamma = false, output_mean_var = true)
    for name in ("BatchNorm", "BatchNorm_v1"), train in (true, false), use_global_stats in (
            true,
            false,
        )
        attrs = (; fix_gamma = false, output_mean_var = true, train, use_global_stats)
        add(name, image, statistics(4)...; attrs...)
    end
    add("BatchNorm_v1", matrix, statistics(6)...; momentum = 0.6)
    add("LayerNorm", signal, (13,), (13,))
    add("LayerNorm", signal, (4,), (4,); axis = 1, eps = 0.1, output_mean_var = true)
    add("LRN", image; nsize = 3)
    add("LRN", image; nsize = 5, alpha = 0.5, beta = 0.6, knorm = 1)
    for mode in ("instance", "channel", "spatial")
        add("L2Normalization", image; mode, eps = 0.01)
    end

    for act_type in ("leaky", "elu", "selu", "gelu")
        # MXNet's gradient of selu is not the derivative.
        backward = act_type != "selu"
        add("LeakyReLU", within(matrix, -3, 3); act_type, backward)
        add("LeakyReLU", Float32[-1, 0, 1]; act_type, backward, slope = 0.1)
    end
    add("LeakyReLU", image, (4,); act_type = "prelu")
    add("LeakyReLU", image, (1,); act_type = "prelu")
    # MXNet crashes on rrelu, so that has no case.
    add("Dropout", matrix; p = 0)
    add("Dropout", matrix; train = false)
    add("Embedding", indices(matrix, 7), (7, 3); input_dim = 7, output_dim = 3)

    add("UpSampling", image; scale = 3, sample_type = "nearest", num_args = 1)
    for multi_input_mode in ("concat", "sum")
        attrs = (; scale = 2, sample_type = "nearest", multi_input_mode, num_args = 2)
        add("UpSampling", (2, 3, 4, 6), (2, 3, 2, 3); attrs...)
    end
    for (scale, side) in (2 => 4, 3 => 5)
        add(
            "UpSampling",
            image,
            (4, 1, side, side);
            scale,
            sample_type = "bilinear",
            num_filter = 4,
            num_args = 2,
        )
    end
    for mode in ("constant", "edge", "reflect")
        add("Pad", image; mode, pad_width = (0, 0, 0, 0, 1, 2, 3, 0), constant_value = 2)
        add("Pad", (1, 2, 3, 4, 5); mode, pad_width = (0, 0, 0, 0, 1, 2, 3, 0, 1, 1))
    end

    for normalization in ("null", "batch", "valid")
        attrs = (; normalization, grad_scale = 2, use_ignore = true, ignore_label = 1)
        add("SoftmaxOutput", matrix, indices((5,), 3); attrs...)
        add("SoftmaxOutput", image, indices((2, 9, 11), 4); multi_output = true, attrs...)
        add("SoftmaxOutput", signal, indices((2, 4), 3); preserve_shape = true, attrs...)
        add("MakeLoss", matrix; normalization, grad_scale = 2, valid_thresh = 0.1)
        add("make_loss", matrix; normalization, grad_scale = 2, valid_thresh = 0.1)
    end
    add("SoftmaxOutput", matrix, indices((5,), 6); smooth_alpha = 0.2)
    add("SoftmaxOutput", matrix, indices(matrix, 2))
    for name in ("LinearRegressionOutput", "LogisticRegressionOutput")
        add(name, matrix, indices(matrix, 2); grad_scale = 3)
        add(name, (5, 1), indices((5,), 2))
    end
    cases
end
