# The operators of detectors, and of recurrent, attention and video models.
let cases = Case[]
    function add(
        name,
        inputs...;
        T = Float32,
        backward = true,
        train = true,
        differs = (),
        attrs...,
    )
        return push!(cases, Case(name, inputs...; T, backward, train, differs, attrs))
    end
    rng = Xoshiro(2)
    image, volume, sequences = (2, 3, 7, 9), (2, 4, 5, 6, 7), (5, 3, 4)
    # Boxes in the unit square, as columns of two corners.
    corners(dims...) = (
        low = 0.5f0 .* rand(rng, Float32, 2, dims...);
        [low; low .+ 0.2f0 .+ 0.3f0 .* rand(rng, Float32, 2, dims...)]
    )

    for window in [
            (; kernel = (3, 1, 2), pad = (1, 0, 1)),
            (; kernel = (2, 3, 3), stride = (2, 1, 2), dilate = (2, 1, 1)),
        ], num_group in (1, 2)
        attrs = (; window..., num_filter = 6, num_group, no_bias = false)
        add("Convolution", volume, (6, 4 ÷ num_group, window.kernel...), (6,); attrs...)
        add(
            "Deconvolution",
            volume,
            (4, 6 ÷ num_group, window.kernel...),
            (6,);
            attrs...,
            dilate = (1, 1, 1),
        )
    end
    add(
        "Deconvolution",
        volume,
        (4, 1, 3, 3, 3);
        kernel = (3, 3, 3),
        stride = (2, 2, 2),
        pad = (1, 0, 1),
        adj = (1, 0, 1),
        num_filter = 1,
    )
    for pooling_convention in ("valid", "full"), kind in [
            (; pool_type = "max"),
            (; pool_type = "sum"),
            (; pool_type = "avg"),
            (; pool_type = "avg", count_include_pad = false),
        ]
        add(
            "Pooling",
            volume;
            kernel = (2, 3, 3),
            stride = (2, 2, 3),
            pad = (0, 1, 1),
            pooling_convention,
            kind...,
            T = Float64,
        )
    end
    for p_value in 1:3
        add(
            "Pooling",
            image;
            kernel = (2, 3),
            stride = (2, 2),
            pad = (1, 0),
            pool_type = "lp",
            p_value,
            T = Float64,
        )
        add(
            "Pooling",
            volume;
            kernel = (2, 2, 2),
            pool_type = "lp",
            p_value,
            global_pool = p_value == 2,
            T = Float64,
        )
    end
    add(
        "_contrib_ModulatedDeformableConvolution",
        (1, 4, 5, 6),
        (1, 24, 3, 4),
        (1, 12, 3, 4),
        (6, 2, 3, 2),
        (6,);
        kernel = (3, 2),
        stride = (2, 1),
        pad = (1, 0),
        dilate = (1, 2),
        num_filter = 6,
        num_group = 2,
        num_deformable_group = 2,
        backward = false,
    )

    for output_size in [(), 3, (7, 4), (10, 3)]
        add("_contrib_AdaptiveAvgPooling2D", image; output_size)
    end
    for align_corners in (true, false)
        for size in [
                (; height = 12, width = 4),
                (; height = 1, width = 9),
                (; scale_height = 0.6, scale_width = 1.7),
            ]
            add("_contrib_BilinearResize2D", image; size..., align_corners)
        end
        # MXNet writes past the end of the second gradient.
        add(
            "_contrib_BilinearResize2D",
            image,
            (1, 1, 3, 11);
            mode = "like",
            align_corners,
            backward = false,
        )
    end
    for mode in ("odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up")
        add(
            "_contrib_BilinearResize2D",
            (1, 2, 5, 6);
            mode,
            scale_height = 1.5,
            scale_width = 2.5,
        )
    end

    detections = [
        Float32.(rand(rng, 0:2, 1, 30, 2))
        rand(rng, Float32, 1, 30, 2)
        corners(30, 2)
    ]
    for attrs in [
            (;),
            (; id_index = 0, overlap_thresh = 0.2),
            (; id_index = 0, force_suppress = true, overlap_thresh = 0.3),
            (; id_index = 0, background_id = 1, topk = 7, valid_thresh = 0.3),
            (; valid_thresh = 2),
            (; topk = 0),
            (; in_format = "center", out_format = "center", overlap_thresh = 0.3),
        ]
        add("_contrib_box_nms", detections; attrs...)
    end
    add(
        "_contrib_box_nms",
        detections[[3, 4, 5, 6, 2], :, 1];
        coord_start = 0,
        score_index = 4,
    )
    add("_contrib_box_nms", detections; out_format = "center", differs = ["gradient1"])
    add("_contrib_box_nms", detections; in_format = "center", differs = ["gradient1"])
    for attrs in [
            (; format = "corner", clip = 0.1, std2 = 0.5),
            (; std0 = 0.1, std1 = 0.2, std3 = 2),
        ]
        add(
            "_contrib_box_decode",
            (2, 5, 4),
            corners(5, 1);
            attrs...,
            differs = ["gradient1", "gradient2"],
        )
    end
    for attrs in [
            (;),
            (; nms_threshold = 0.2, force_suppress = true),
            (; threshold = 0.6, nms_topk = 4, clip = false),
            (; nms_threshold = 0, threshold = 0.5),
        ]
        add(
            "_contrib_MultiBoxDetection",
            within((2, 4, 20), 0, 1),
            (2, 80),
            corners(20, 1);
            attrs...,
            differs = ["gradient1", "gradient2", "gradient3"],
        )
    end
    labels = [Float32.(rand(rng, 0:2, 1, 3, 3)); corners(3, 3)]
    labels[:, 3, 2] .= -1
    labels[:, :, 3] .= -1
    for attrs in [
            (;),
            (; overlap_threshold = 0),
            (; negative_mining_ratio = 1.5, ignore_label = -2, variances = (1, 2, 3, 4)),
        ]
        add(
            "_contrib_MultiBoxTarget",
            corners(40, 1),
            labels,
            (3, 4, 40);
            attrs...,
            backward = false,
        )
    end
    regions = [Float32[0 1 1 0 1]; 30 .* corners(5) .- 4]
    for attrs in [(;), (; sample_ratio = 2), (; aligned = true)]
        add(
            "_contrib_ROIAlign",
            image,
            regions;
            pooled_size = (2, 3),
            spatial_scale = 0.5,
            attrs...,
        )
    end
    add(
        "_contrib_ROIAlign",
        (2, 8, 7, 9),
        regions;
        pooled_size = (2, 2),
        spatial_scale = 0.4,
        position_sensitive = true,
    )

    for (mode, gates) in (
            "rnn_relu" => 1,
            "rnn_tanh" => 1,
            "gru" => 3,
            "lstm" => 4,
        ), directions in 1:2
        count = directions * gates * 6 * ((4 + 6 + 2) + (6directions + 6 + 2))
        states = fill((2directions, 3, 6), mode == "lstm" ? 2 : 1)
        add(
            "RNN",
            sequences,
            within((count,), -0.4, 0.4),
            states...;
            mode,
            state_size = 6,
            num_layers = 2,
            bidirectional = directions == 2,
            state_outputs = true,
        )
    end
    add(
        "RNN",
        sequences,
        (4 * 6 * (4 + 2 + 2) + 12,),
        (1, 3, 2),
        (1, 3, 6);
        mode = "lstm",
        state_size = 6,
        num_layers = 1,
        projection_size = 2,
        state_outputs = true,
        p = 0.5,
        train = false,
        backward = false,
    )
    for name in ("SequenceMask", "SequenceLast", "SequenceReverse")
        add(name, sequences, Float32[5, 1, 3]; use_sequence_length = true)
        add(name, sequences)
    end
    add(
        "SequenceMask",
        sequences,
        Float32[0, 1, 3, 2, 2];
        use_sequence_length = true,
        axis = 1,
        value = -7,
    )
    add(
        "SequenceLast",
        sequences,
        Float32[3, 1, 3, 2, 2];
        use_sequence_length = true,
        axis = 1,
    )
    add("CTCLoss", (7, 3, 4), Float32[1 2 0; 1 3 0; 2 0 0])
    add(
        "CTCLoss",
        (7, 3, 4),
        Float32[0 2 1; 0 1 -1; 2 -1 -1],
        Float32[7, 4, 1];
        blank_label = "last",
        use_data_lengths = true,
    )
    add(
        "CTCLoss",
        (7, 3, 4),
        Float32[1 2 1; 1 3 1; 2 1 1],
        Float32[3, 1, 2];
        use_label_lengths = true,
    )
    # Too few steps for the second.
    add("CTCLoss", (3, 2, 4), Float32[1 2; 2 2; 0 2]; backward = false)

    add(
        "softmax",
        sequences,
        Int32[4 1 2 0 3; 1 1 4 2 2; 3 4 1 2 2];
        use_length = true,
        temperature = 2,
    )
    add("softmax", sequences; dtype = Float64)
    add("log_softmax", sequences; dtype = Float32, T = Float64)
    add("norm", sequences; axis = 1, out_dtype = Float32)
    add("cumsum", within(sequences, 0, 9); axis = 1, dtype = Int32, backward = false)
    for ret_typ in ("value", "indices", "both", "mask"), attrs in [
            (; k = 3),
            (; axis = 0, k = 0, is_ascend = true),
            (; axis = nothing, k = 5),
        ]
        add("topk", sequences; ret_typ, attrs..., backward = ret_typ in ("value", "both"))
    end
    add("argsort", sequences; axis = nothing, dtype = Int32, backward = false)
    add("argsort", sequences; axis = 1, is_ascend = false, backward = false)
    add("gather_nd", sequences, Float32[4 0; 1 2; 4 0; 0 2])
    add("gather_nd", sequences, Int32[4 0; -1 2; 4 0; 0 -3]; backward = false)
    add("amp_cast", sequences; dtype = Float32)
    add("amp_multicast", (3,), (2, 2); num_outputs = 2, cast_narrow = true)

    # Distributions that leave next to nothing to chance.
    draw(name, inputs...; attrs...) = add(
        "_sample_$name",
        inputs...;
        attrs...,
        backward = false,
    )
    draw("uniform", Float32[1, 2], Float32[1, 2]; shape = (2, 3))
    draw("normal", Float32[1 2], Float32[0 0]; dtype = Float64)
    draw("exponential", Float32[1.0e12, 1.0e13]; shape = 3)
    draw("gamma", Float32[1.0e12, 2.0e12], Float32[1.0e-12, 3.0e-12]; shape = 3)
    draw("poisson", Float32[1.0e-9, 0]; shape = 3)
    draw("negative_binomial", Float32[1, 2], Float32[1, 1]; shape = 3)
    draw("generalized_negative_binomial", Float32[1.0e-9, 1.0e-9], Float32[0, 1]; shape = 3)
    draw("multinomial", Float32[0 1; 0 0; 1 0]; shape = 4, get_prob = true)
    draw("multinomial", Float32[0, 1, 0])
    draw("unique_zipfian"; range_max = 1, shape = (2, 1))
    cases
end
