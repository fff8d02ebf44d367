# The rules as Zygote uses them.

import Zygote

@testset "Zygote" begin
    @test run_blocks(section("In a model of plain arrays"); fence = "jl") isa Module
    total(y) = sum(Array(y))

    net = Cube()(Variable(:w) .* Variable(:x))
    dw, dx = 12 .* V.^5, 24 .* V.^5
    @test Zygote.gradient((w, x) -> total(net(; w, x)), 2V, V) == (dw, dx)
    @test Zygote.gradient((w, x) -> total(net((; w); x = x .+ 0)), 2V, V) == (dw, dx)
    @test Zygote.gradient((w, x) -> total(net(Dict(:w => w), x)), 2V, V) == (dw, dx)
    twice_and_decay(p) = sum(p[:w]) + total(net(p; x = V)) + total(net(p, V)) + sum(p[:w])
    @test Zygote.gradient(twice_and_decay, Dict(:w => 2V))[1][:w] == 2dw .+ 2
    @test Zygote.gradient(p -> total(net(p, V)), Dict(:w => NDArray(2V)))[1][:w] == dw

    @test Zygote.gradient(x -> total(Pick()(x, [3, 3])[1]), V) == ([0, 0, 2],)
    @test Zygote.gradient(x -> Cube()(NDArray(x))[], 2.0) == (12,)
    @test Zygote.gradient(c -> total(FunctionOp(x -> c .* x)(V)), 2.0) == (6,)

    weighted(x, c) = sum(softmax(c .* relu.(NDArray(x)).^3) .* V)
    expected = gradient(weighted, NDArray(V), NDArray(0.1))
    dx, dc = Zygote.gradient((x, c) -> weighted(x, c)[], V, 0.1)
    @test Array(dx) ≈ Array(expected[1]) && dc ≈ expected[2][]

    # A constant operator's fields are not asked for.
    constant = Written(2.0)
    @test (@test_logs Zygote.gradient(x -> total(constant(x)), V)) == (fill(2, 3),)
    @test (
        @test_logs (:warn, r"field w of Written") Zygote.gradient(
            w -> total(Written(w)(V)),
            2.0,
        )
    ) ==
        (nothing,)

    drop = operator("Dropout"; p = 0.5)
    @test sort(unique(Zygote.gradient(x -> total(drop(x)), ones(100))[1])) == [0, 2]
    @test Zygote.gradient(x -> total(with_training(() -> drop(x), false)), ones(100)) ==
        (ones(100),)
end
