let cases = Case[]
    add(name, inputs...; options...) = push!(cases, Case(name, inputs...; options...))
    wide, positive = within((3, 5), -3, 3), within((3, 5), 0.2, 3)
    edges = Float32[-2.5, -1.5, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 2.5, Inf, -Inf, NaN]

    unary = split(
        """
        _copy BlockGrad negative reciprocal abs sign round rint ceil floor
        trunc fix square cbrt rcbrt exp expm1 sin cos tan arctan sinh cosh tanh arcsinh degrees
        radians erf logical_not relu sigmoid softsign hard_sigmoid smooth_l1""",
    )
    restricted = [
        split("sqrt rsqrt log log2 log10 log1p gamma gammaln") .=> Ref(positive)
        split("arcsin arccos arctanh erfinv") .=> Ref(within((3, 5), -0.9, 0.9))
        "arccosh" => within((3, 5), 1.1, 3)
    ]
    for (name, input) in [unary .=> Ref(wide); restricted]
        add(name, input)
        add(name, edges; backward = false)
    end
    for name in split("abs sign relu negative square floor logical_not")
        add(name, within((9,), -5, 5); T = Int32)
        add(name, Float32[-1, 0, 1])
    end
    for act_type in split("relu sigmoid softrelu softsign tanh")
        add("Activation", wide; attrs = (; act_type))
        add("Activation", Float32[-100, 0, 100]; attrs = (; act_type))
    end
    for dtype in (Float16, Float64, Int8, UInt8, Int32, Int64)
        add(
            "Cast",
            within((9,), 0, 100);
            attrs = (; dtype),
            backward = dtype <: AbstractFloat,
        )
    end
    add("cast", Int32[-200, -1, 0, 300]; attrs = (; dtype = UInt8), backward = false)
    add("clip", edges; attrs = (; a_min = -1, a_max = 1.5), backward = false)
    add("clip", edges[1:10]; attrs = (; a_min = -1, a_max = 1.5))
    add("clip", within((9,), -5, 5); attrs = (; a_min = -1.5, a_max = 2.5), T = Int32)
    add("hard_sigmoid", wide; attrs = (; alpha = 0.4, beta = 0.3))
    add("smooth_l1", (4, 5); attrs = (; scalar = 1.5))
    add("add_n", (2, 3), (2, 3), (2, 3); attrs = (; num_args = 3))
    add("ElementWiseSum", (4,); attrs = (; num_args = 1))
    add("where", indices((4, 3), 2), (4, 3), (4, 3))
    add("where", Int32[0, 2, 0, -1], (4, 3), (4, 3))

    # Whole numbers give ties and zeros.
    whole(shape) = Float32.(reshape(mod.((1:prod(shape)).^2, 5) .- 1, reverse(shape)))
    arithmetic = ["add" => "plus", "sub" => "minus", "mul" => "mul", "div" => "div"]
    others = split("mod power maximum minimum hypot")
    tests = split(
        """
        equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor""",
    )
    names(f) = (f in first.(arithmetic) ? "elemwise_$f" : "_$f", "broadcast_$f")
    for f in [first.(arithmetic); others]
        (same, broadcast), low = names(f), f == "power" ? 0.2 : -3
        add(same, within((3, 5), low, 3), wide)
        add(broadcast, within((2, 1, 5), low, 3), within((3, 1), -3, 3); T = Float64)
        add(
            broadcast,
            within((4, 5), low, 3),
            within((5,), 1, 3);
            T = Float16,
            tolerance = 1.0e-2,
        )
        f == "power" ||
            add(broadcast, within((4, 5), -9, 9), Int32[-3, -2, 1, 2, 5]; T = Int32)
    end
    for f in [tests; "maximum"; "minimum"]
        same, broadcast = names(f)
        add(same, whole((3, 5)), reverse(whole((3, 5)); dims = 2))
        add(broadcast, whole((2, 1, 5)), whole((3, 1)))
    end
    add("broadcast_mod", whole((5, 1)), whole((1, 5)); backward = false)

    for f in [last.(arithmetic); others; split("rminus rdiv rmod rpower")]
        add("_$(f)_scalar", f == "power" ? positive : wide; attrs = (; scalar = 1.7))
        for is_int in (true, false)
            add(
                "_$(f)_scalar",
                within((9,), 1, 5);
                attrs = (; scalar = 2.5, is_int),
                T = Int32,
            )
        end
    end
    for f in [tests; "maximum"; "minimum"], scalar in (0, 3)
        add("_$(f)_scalar", whole((3, 5)); attrs = (; scalar))
    end
    add("_mul_scalar", wide; attrs = (; scalar = -2))
    cases
end
