let cases = Case[]
    add(name, inputs...; T = Float32, backward = true, attrs...) = push!(
        cases,
        Case(name, inputs...; T, backward, attrs),
    )
    x = (2, 3, 4)

    for name in split("sum mean prod max min")
        add(name, x)
        add(name, x; axis = (0, -1))
        add(name, x; axis = 1, keepdims = true, T = Float64)
        add(name, x; axis = 1, exclude = true)
        add(name, x; axis = (), exclude = true, keepdims = true)
        add(name, within(x, 1, 4); axis = 1, T = Int32)
    end
    add("max", Float32[1, 3, 3])
    for ord in (1, 2)
        add("norm", x; ord)
        add("norm", x; ord, axis = 1, keepdims = true)
    end
    for name in ("argmax", "argmin", "_npi_argmax", "_npi_argmin"), axis in (
            0,
            -1,
        ), keepdims in (false, true)
        add(name, x; axis, keepdims, backward = false)
    end
    for name in ("softmax", "log_softmax")
        add(name, within(x, -30, 30))
        add(name, x; axis = 1, temperature = 0.5)
    end
    add("cumsum", x)
    add("cumsum", x; axis = 1)
    add("SoftmaxActivation", (2, 3))
    # Beyond two dimensions, MXNet's gradient in this mode is along another axis than its result.
    add("SoftmaxActivation", x; backward = false)
    add("SoftmaxActivation", x; mode = "channel")

    for transpose_a in (false, true), transpose_b in (false, true)
        a, b = transpose_a ? (4, 3) : (3, 4), transpose_b ? (5, 4) : (4, 5)
        add("dot", a, b; transpose_a, transpose_b)
        add("batch_dot", (2, a...), (2, b...); transpose_a, transpose_b)
    end
    add("dot", (4,), (4,))
    add("dot", x, (4,))
    add("dot", x, (4, 2, 3))
    add("dot", x, (5, 3, 2); transpose_a = true, transpose_b = true)
    add("batch_dot", (2, x...), (2, 2, 4, 5))
    add("FullyConnected", x, (5, 12), (5,); num_hidden = 5)
    add("FullyConnected", x, (5, 4); num_hidden = 5, no_bias = true, flatten = false)

    for shape in (
            (4, 0, 2),
            (6, 1, -1),
            (-2, 1),
            (-3, -2),
            (-4, 1, -1, -2),
            (0, -3),
            (-1, 0),
        )
        add("Reshape", x; shape)
    end
    for shape in ((-1, 0), (0, -3), (-2, 12, 1), (0, -1))
        add("Reshape", x; shape, reverse = true)
    end
    add("Reshape", x; target_shape = (0, 6))
    add("Reshape", x; target_shape = (1, 0), keep_highest = true)
    add("Flatten", x)
    add("Flatten", (3,))
    add("expand_dims", x; axis = -2)
    add("squeeze", (1, 3, 1))
    add("squeeze", (1, 3, 1); axis = -1)
    add("squeeze", (1, 1))
    add("transpose", x)
    add("transpose", x; axes = (1, 2, 0))
    add("SwapAxis", x; dim1 = 0, dim2 = 2)
    add("reverse", x; axis = (0, 2))
    add("slice", x; var"begin" = (1, -2), var"end" = (nothing, 9))
    add(
        "slice",
        x;
        var"begin" = (0, 2, nothing),
        var"end" = (2, 0, nothing),
        step = (1, -1, -3),
    )
    add("slice_axis", x; axis = -1, var"begin" = 1, var"end" = -1)
    add("slice_axis", x; axis = 1, var"begin" = -2, var"end" = nothing)
    add("broadcast_to", (1, 3, 1); shape = (2, 0, 4))
    add("broadcast_axis", (1, 3, 1); axis = (0, 2), size = (2, 4))
    add("broadcast_like", (1, 3, 1), x)
    add("broadcast_like", (1, 3), x; lhs_axes = (0,), rhs_axes = (2,))
    add("tile", x; reps = (2, 3))
    add("tile", (2, 3); reps = (2, 1, 2))
    add("Concat", x, (2, 1, 4), x; num_args = 3)
    add("Concat", x, (2, 3, 1); num_args = 2, dim = -1)
    foreach(axis -> add("stack", x, x; num_args = 2, axis), (0, 1, 3, -1))
    add("SliceChannel", x; num_outputs = 2, axis = -1)
    add("SliceChannel", x; num_outputs = 3, squeeze_axis = true)
    add("zeros_like", x)
    add("ones_like", x)

    for mode in ("clip", "wrap"), axis in (0, 1, -1)
        add("take", x, indices((2, 3), 6); axis, mode)
    end
    add("pick", x, indices((2, 3), 6))
    add("pick", x, indices((2, 1, 4), 6); axis = 1, mode = "wrap", keepdims = true)
    add("one_hot", indices((2, 3), 5); depth = 4, backward = false)
    add(
        "one_hot",
        indices((3,), 4);
        depth = 4,
        on_value = 2,
        off_value = -1,
        dtype = Int32,
        backward = false,
    )
    add("_full"; shape = (2, 3), value = 1.5)
    add("_zeros"; shape = (2, 3))
    add("_ones"; shape = (2, 3), dtype = Int32)
    add("cast_storage", x; stype = "default")
    # The generators differ, so these leave chance no room.
    add("_random_uniform"; shape = (2, 3), low = 3, high = 3)
    add("_random_normal"; shape = (2, 3), loc = 3, scale = 1.0e-9, dtype = Float64)
    add("_random_randint"; shape = (2, 3), low = 3, high = 4)
    cases
end
