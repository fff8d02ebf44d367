# Kinks, poles, NaN and the ends of integer types. Each known difference from MXNet has a case here.
let cases = Case[]
    add(name, inputs...; T = Float32, backward = true, differs = (), attrs...) = push!(
        cases,
        Case(name, inputs...; T, backward, differs, attrs),
    )
    y, dx, dy = "output1", "gradient1", "gradient2"
    kinks, ends, nan = Float32[-2.5, -1, 0, 1, 2.5], Float32[Inf, -Inf], Float32[NaN]

    unary = split(
        """
        negative reciprocal abs sign round rint ceil floor trunc fix square cbrt rcbrt exp expm1 sin
        cos tan arctan sinh cosh tanh arcsinh degrees radians erf logical_not relu sigmoid softsign
        hard_sigmoid smooth_l1 sqrt rsqrt log log2 log10 log1p gamma gammaln arcsin arccos arctanh
        erfinv arccosh""",
    )
    for (input, odd) in (
            kinks => ("hard_sigmoid", "gamma", "gammaln"),
            ends => ("softsign", "gammaln"),
            nan => ("abs", "relu"),
        )
        foreach(name -> add(name, input; differs = name in odd ? [dx] : ()), unary)
    end
    for name in setdiff(unary, split("hard_sigmoid arcsin arccos arctanh erfinv"))
        add(name, Int32[1, 2, 3, 7]; T = Int32)
    end
    add("Activation", nan; act_type = "relu", differs = [y])
    add("Activation", ends; act_type = "softsign", differs = [dx])
    add("LeakyReLU", kinks; act_type = "selu", differs = [dx])

    add("clip", nan; a_min = 0, a_max = 1)
    add("clip", UInt8[0, 100, 200]; a_min = -1, a_max = 300, T = UInt8)
    add("clip", Int32[-1, 0, 1, 3]; a_min = 0.5, a_max = 2.5, T = Int32)
    add("clip", Int32[-1, 0, 1, 3]; a_min = -Inf, a_max = Inf, T = Int32)
    for name in filter(endswith("_scalar"), first.(NativeOps.builtin_names()))
        for scalar in (0, 2, -2)
            at_zero = ("_mod_scalar", "_power_scalar", "_rpower_scalar", "_hypot_scalar")
            at_pole = name == "_rmod_scalar" || scalar == 0 && name in at_zero
            add(name, Float32[-2, -0.5, 0, 1, 2]; scalar, differs = at_pole ? [dx] : ())
        end
        add(name, nan; scalar = 1)
        add(name, Int32[-7, -1, 2, 7]; scalar = -2, T = Int32)
        add(name, Bool[1, 1]; scalar = 2, T = Bool)
    end
    for name in ("_plus_scalar", "_minus_scalar", "_rminus_scalar", "_mul_scalar")
        add(name, UInt8[1, 44, 200]; scalar = 300, T = UInt8)
    end
    a, b = repeat(kinks; inner = 5), repeat(kinks; outer = 5)
    for prefix in ("_", "broadcast_")
        foreach(f -> add(prefix * f, a, b; differs = [dx, dy]), ("mod", "power"))
        for f in ("maximum", "minimum")
            add(prefix * f, a, b)
            add(prefix * f, Float32[NaN, 1], Float32[1, NaN]; differs = [dy])
        end
    end

    for name in split("sum mean max min cumsum argmax argmin")
        for x in (Float32[1, NaN, 3], Float32[0, 2, 2], Float32[-Inf, -Inf])
            add(name, x; axis = 0, backward = !startswith(name, "arg"))
        end
    end
    add("prod", Float32[0, 2, 2]; differs = [dx])
    add("norm", Float32[0, 0, 0]; differs = [dx])
    add("norm", Float32[-Inf, -Inf]; axis = 0, differs = [y])
    add("norm", Float32[0, 1, -2]; ord = 1)
    add("softmax", Float32[1, NaN, 3]; differs = [y])
    add("log_softmax", Float32[1, NaN, 3]; differs = [y, dx])
    add("SoftmaxActivation", (2, 3, 4); differs = [dx])
    add("SoftmaxOutput", (5, 6), indices((5,), 6); out_grad = true, differs = [dx])

    add("Cast", Float32[-1.5, 1.5, 2.7]; dtype = Int32, backward = false)
    add("Cast", Float32[0.5, 0, NaN]; dtype = Bool, backward = false)
    add("Cast", Float32[NaN, 1.0e20]; dtype = Int32, backward = false, differs = [y])
    add("Cast", Float32[300, -3]; dtype = UInt8, backward = false, differs = [y])

    spoilt, full = reshape(Float32[1, NaN, 3, 2], 2, 2, 1, 1),
        (; pooling_convention = "full")
    add("Pooling", spoilt; kernel = (2, 2), differs = [y, dx])
    add("Pooling_v1", spoilt; kernel = (2, 2))
    add("Pooling_v1", (1, 1, 4, 4); kernel = (1, 1), stride = (2, 2), full...)
    overhanging = (; kernel = (3, 4), stride = (3, 2), pad = (1, 1), full...)
    add("Pooling", (2, 4, 9, 11); pool_type = "avg", overhanging..., differs = [dx])
    add("L2Normalization", zeros(Float32, 3, 2))

    strays = Float32[-1, 9, 0.7]
    foreach(mode -> add("take", (3, 2), strays; mode), ("clip", "wrap"))
    add("pick", (3, 2), strays)
    add("Embedding", strays, (7, 3); input_dim = 7, output_dim = 3)
    add("one_hot", strays; depth = 3, backward = false)
    add("where", Float32[NaN, 0], (2,), (2,))
    cases
end
