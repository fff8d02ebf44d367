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
    @test Zygote.gradient(x -> sum(x .* Array(NDArray(V) .> 1)), V) == ([0, 1, 1],)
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

@testset "the function of a reduction is followed" begin
    x = NDArray([1.0, -3, 2])
    @test Array(Zygote.gradient(x -> maximum(abs, x)[], x)[1]) == [0, -1, 0]
    @test Array(Zygote.gradient(x -> minimum(abs, x)[], x)[1]) == [1, 0, 0]
end

@testset "repeated indices add up" begin
    M = [1.0 2.0 3.0; 4.0 5.0 6.0; 7.0 8.0 9.0]
    slope(f, wrap) = Array(Zygote.gradient(w -> sum(abs2, Array(f(wrap(w)))), M)[1])
    for f in (
            x -> x[:, [1, 1, 3]],
            x -> view(x, [2, 2], :),
            x -> x'[[2, 2, 4]],
            x -> x[:, 1]'[:, [3, 3]],
            x -> view(x, :, [3, 3])[[1, 1], :],
            x -> Symmetric(x)[[4, 4, 2]],
            x -> x[M .> 4] .* x[2, 1] .* view(x, 1, 2)[],
        )
        @test slope(f, NDArray) == slope(f, identity)
    end
    @test Zygote.gradient(x -> norm(x)[], NDArray([3.0, 4.0]))[1] ≈ [0.6, 0.8]
end

mutable struct Cell{W}
    w::W
end

struct Holding{C} <: NativeOp
    holder::C
end

Base.broadcastable(cell::Cell) = cell.w
weight_in(cell::Cell) = cell.w
weight_in(table::Dict) = table[:w]
NativeOps.forward(op::Holding, (x,), (y,)) = y .= weight_in(op.holder) .* x

@testset "arrays in dictionaries and mutable structs" begin
    total(y) = sum(Array(y))
    called_twice(op) = total(op(V)) + total(op(2V))
    with_decay(op) = called_twice(op) + sum(weight_in(op.holder)) + total(op(V))
    for hold in (Cell, w -> Dict(:w => w)), (f, dw) in (
            (called_twice, 3V),
            (with_decay, 4V .+ 1),
        )
        @test Zygote.gradient(w -> f(Holding(hold(w))), 2V) == (dw,)
        dholder = Zygote.gradient(f, Holding(hold(2V)))[1].holder
        @test (dholder isa Ref ? dholder[] : dholder)[:w] == dw
    end

    # A closure keeps a variable that is assigned twice in a mutable box.
    boxed(c) = (c = 2c; total(FunctionOp(x -> c .* x)(V)))
    @test Zygote.gradient(boxed, 1.0) == (12,)
    dotted(c) = (c = 2c; total((v -> c * v).(NDArray(V))))
    @test_logs (:warn, r"make it an operand") Zygote.gradient(dotted, 1.0)

    net = Variable(:w) .* Variable(:x)
    decayed(p) = total(net(p, V)) + total(p.w) + total(net(p; x = V))
    @test Zygote.gradient(w -> decayed(Cell(NDArray(w))), V)[1] == 2V .+ 1

    # The fields of a constant operator are still not asked for.
    constant = Written(Cell(2.0))
    @test (@test_logs Zygote.gradient(x -> total(constant(x)), V)) == (fill(2, 3),)
end

@testset "a second derivative is refused" begin
    slope(x) = sum(Zygote.gradient(x -> sum(Array(Cube()(x))), x)[1])
    @test_throws "first derivatives only" Zygote.gradient(slope, V)
end
