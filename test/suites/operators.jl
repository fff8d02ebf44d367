# Writing and calling a NativeOp.

using LinearAlgebra: mul!
using Logging: Warn
using Serialization: deserialize, serialize

include("../support/callback.jl")
include("../support/errors.jl")

struct Softmax <: NativeOp end

NativeOps.list_arguments(::Softmax) = [:data, :label]
NativeOps.infer_shape(::Softmax, (data, label)) = ([data, (data[end],)], [data])

function NativeOps.forward(::Softmax, in_data, out_data)
    x, y = in_data[1], out_data[1]
    y .= exp.(x .- maximum(x; dims = 1))
    return y ./= sum(y; dims = 1)
end

function NativeOps.backward(::Softmax, out_grad, in_data, out_data, in_grad)
    @assert in_grad[2] === nothing
    in_grad[1] .= out_data[1]
    for (column, class) in enumerate(in_data[2])
        in_grad[1][class, column] -= 1
    end
    return nothing
end

struct Double <: NativeOp end
NativeOps.forward(::Double, (x,), (y,)) = y .= 2 .* x

const x = NDArray([1.0, 2.0, 3.0])

@testset "a loss layer" begin
    scores, labels = randn(Float32, 3, 4), [1, 2, 3, 1]
    expected = exp.(scores) ./ sum(exp.(scores); dims = 1)
    y, back = pullback(Softmax(), NDArray(scores), NDArray(labels))
    @test Array(y) ≈ expected
    @test Array(back()[1]) ≈ expected - (1:3 .== labels')
    @test back()[2] === nothing
    y = Softmax()(scores, labels)
    scores .= 0
    @test Array(y) ≈ expected
    @test (@inferred Double()(x)) isa NDArray{Float64, 1}
    @test (@inferred Softmax()(NDArray(scores), NDArray(labels))) isa NDArray{Float32, 2}
    @test (@inferred Array(x)) == [1, 2, 3]
    @test Array(pullback(Double(), x)[2]()[1]) == [2, 2, 2]
end

# Lists and inference that a test supplies.
Base.@kwdef struct Declared <: NativeOp
    arguments::Any = ["data"]
    outputs::Any = ["output"]
    shapes::Any = s -> (s, [s[1]])
    types::Any = t -> (t, [t[1]])
    fill::Any = (in_data, out_data) -> nothing
end

NativeOps.list_arguments(op::Declared) = op.arguments
NativeOps.list_outputs(op::Declared) = op.outputs
NativeOps.infer_shape(op::Declared, in_shapes) = op.shapes(in_shapes)
NativeOps.infer_type(op::Declared, in_types) = op.types(in_types)
NativeOps.forward(op::Declared, in_data, out_data) = (op.fill(in_data, out_data); nothing)

struct Unwritten <: NativeOp end

@testset "mistakes throw at the call" begin
    mine = KeyError(:mine)
    @test caught(() -> Declared(shapes = _ -> throw(mine))(x)) === mine
    for (call, T, words) in [
            (
                () -> Softmax()(x),
                ArgumentError,
                ("Softmax", "2 inputs (data, label)", "got 1"),
            ),
            (
                () -> Softmax()(zeros(3, 4), [1]),
                DimensionMismatch,
                ("Softmax", "label", "(1,)", "(4,)"),
            ),
            (() -> Double()(["a"]), ArgumentError, ("Double", "Vector{String}")),
            (
                () -> Unwritten()(x),
                ArgumentError,
                ("Unwritten", "NativeOps.forward(op::Unwritten"),
            ),
            (
                () -> Declared(arguments = "data")(x),
                ArgumentError,
                ("Declared", "list_arguments"),
            ),
            (
                () -> Declared(types = _ -> ([Float32], [Float32]))(x),
                ArgumentError,
                ("must hold Float32",),
            ),
            (
                () -> Declared(types = t -> (t, [ComplexF32]))(x),
                ArgumentError,
                ("infer_type",),
            ),
            (
                () -> Declared(shapes = s -> (s, [(2^40, 2^40)]))(x),
                ArgumentError,
                ("too large",),
            ),
            (() -> operator("Nothing"), ArgumentError, ("no operator named",)),
            (
                () -> operator("clip"; a_min = 0, a_max = 1, b = 2),
                ArgumentError,
                ("clip", "\"b\""),
            ),
        ]
        @test says(caught(call), T, words...)
    end
    for result in Any[
            nothing,
            [(3,)],
            ([(3,)], (3,)),
            ([(3,)], [nothing]),
            ([(3,)], [(-1,)]),
            ([], [(3,)]),
        ]
        call = () -> Declared(shapes = _ -> result)(x)
        @test says(caught(call), ArgumentError, "Declared: infer_shape", "(in, out)")
    end
end

@testset "shapes and types of outputs" begin
    source = Declared(
        arguments = [],
        outputs = [:count, :empty, :flags],
        shapes = s -> (s, [(), (0, 2), [2]]),
        types = t -> (t, [Int64, Float16, Bool]),
        fill = (_, (count, _, flags)) -> (count[] = 7; flags[2] = true),
    )
    count, empty, flags = source()
    @test (Array(count), Array(empty), Array(flags)) ==
        (fill(7), zeros(0, 2), [false, true])
    @test eltype.((count, empty, flags)) == (Int64, Float16, Bool)
end

@testset "views" begin
    kept = Any[]
    a = NDArray([1.0 2.0; 3.0 4.0])
    y = Callback(
        (_, x, y) -> (
            push!(kept, x, y, copy(x));
            mul!(y, x, x);
            view(y, :, 1) .+= view(y, 2:-1:1, 1)
        ),
    )(a)
    @test Array(y) == [22 10; 22 22]
    input, output, copied = kept
    @test input isa DenseArray{Float64, 2} && input isa StridedMatrix && copied isa Matrix
    @test reshape(input, 4) == [1, 3, 2, 4]
    for write in (
            v -> v[1] = 0,
            v -> v .= 0,
            v -> fill!(view(v, :, 1), 0),
            v -> vec(v)[1] = 0,
        )
        @test says(caught(() -> write(input)), ArgumentError, "read-only")
        @test says(caught(() -> write(output)), ArgumentError, "has returned")
    end
    a .+= 1
    wait(a)
    @test input == [2 3; 4 5]
    @test Array(Double()(transpose(a))) == [4 8; 6 10]
end

struct Forgetful <: NativeOp end
NativeOps.forward(::Forgetful, (x,), _) = x .+ 1

@testset "returning instead of writing warns once" begin
    @test_logs (:warn, r"Forgetful.*out_data") min_level = Warn foreach(
        _ -> wait(Forgetful()(x)),
        1:3,
    )
    @test_logs min_level = Warn wait(Double()(NDArray([0.0])))
end

struct Counted <: NativeOp end
NativeOps.list_auxiliary_states(::Counted) = ["count"]
NativeOps.infer_shape(::Counted, (data,)) = ([data], [data], [(1,)])
NativeOps.forward(::Counted, _, _) = error("the form with ctx must win")
NativeOps.forward(::Counted, ctx, (x,), (y,)) = (ctx.aux[1] .+= 1; y .= x)
NativeOps.backward(::Counted, ctx, (dy,), _, _, (dx,)) = (ctx.aux[1] .*= 10; dx .= dy)

@testset "the context" begin
    seen = Any[]
    note(ctx) = push!(seen, (ctx.is_train, ctx.needs_grad, ctx.device, ctx.saved))
    inner = Callback((ctx, _, _) -> note(ctx))
    op = Callback(
        (ctx, x, _) -> (note(ctx); ctx.saved = x[1]; inner(x)),
        (ctx, _...) -> note(ctx),
    )
    wait(op(x))
    wait(pullback(op, x)[2]()[1])
    wait(pullback(x -> with_training(() -> op(x), false), x)[2]()[1])
    forward(train, grad) = [
        (train, (grad,), cpu(), nothing),
        (train, (false,), cpu(), nothing),
    ]
    backward(train) = [(train, (true,), cpu(), 1.0)]
    @test seen ==
        [
            forward(false, false)
            forward(true, true)
            backward(true)
            forward(false, true)
            backward(false)
        ]

    noise = Callback((ctx, _, y) -> y .= rand(ctx.rng, 3) .+ Array(NativeOps.rand(3)))
    draw(seed) = (NativeOps.seed!(seed); Array.([noise(x), noise(x)]))
    @test draw(1) == draw(1) != draw(2)
    @test allunique(draw(1))

    count = NDArray([0.0])
    Counted()(x, count)
    grads = gradient((x, count) -> sum(Counted()(x, count)), x, count)
    @test Array(count) == [20] && grads[2] === nothing
    @test check_gradient(Counted(), x, count) && Array(count) == [20]
    @test says(caught(() -> Counted()(x, x)), DimensionMismatch, "count")
end

@testset "callbacks that take NDArrays" begin
    cube = Callback{true}(
        (ctx, x, y) -> (ctx.saved = x .* x; y .= ctx.saved .* x),
        (ctx, dy, _, _, dx) -> dx .= 3 .* ctx.saved .* dy,
    )
    @test Array(cube(x)) == [1, 8, 27]
    @test check_gradient(cube, x)
    through = Callback{true}(
        (ctx, x, y) -> ((value, ctx.saved) = pullback(cube, x); y .= value),
        (ctx, dy, _, _, dx) -> dx .= ctx.saved(dy)[1],
    )
    @test Array(gradient(x -> sum(through(x)), x)[1]) == [3, 12, 27]
    @test says(failure(Callback{true}((_, x, _) -> x .+= 1)(x)), OperatorError, "read-only")
end

mutable struct Running <: NativeOp
    scale::Float64
    total::Any
end

NativeOps.uses_ndarrays(::Running) = true

function NativeOps.forward(op::Running, (x,), (y,))
    op.total === nothing && (op.total = zero(x))
    yield()
    op.total .+= op.scale .* x
    return y .= op.total
end

@testset "a mutable operator" begin
    op = Running(1, nothing)
    slow = Callback((_, x, y) -> (sleep(0.05); y .= x))(x)
    first, second = op(slow), op(x)
    op.scale = 100
    third = op(x)
    @test [Array(y)[1] for y in (third, second, first)] == [102, 2, 1]
    @test Array(op.total) == [102, 204, 306]

    # The queue fills, so the state appears while calls that did not see it are still waiting.
    looped = Running(1, nothing)
    totals = [looped(x) for _ in 1:5000]
    @test Array(totals[end]) == [5000, 10_000, 15_000]
end

@testset "arrays in fields" begin
    w = NDArray([10.0, 20.0, 30.0])
    holder = Dict(:layers => [(; w)])
    scale = Callback((_, x, y) -> y .= x .* Array(holder[:layers][1].w))
    @test Array(scale(x)) == [10, 40, 90]
    @test !NativeOps.may_hold_arrays(Tuple{Softmax, Vector{Float64}, Dict{Symbol, String}})
    circle = Any[w]
    push!(circle, circle)
    @test only(NativeOps.held_arrays(foldl(
        (x, _) -> Ref{Any}(x),
        1:10^5;
        init = circle,
    ))) ===
        w
    captures(w) = sum(Callback((_, x, y) -> y .= Array(w))(x))
    @test says(caught(() -> gradient(captures, w)), ArgumentError, "as an argument")
end

struct Constant <: NativeOp end
NativeOps.differentiable(::Constant) = false
NativeOps.forward(::Constant, (x,), (y,)) = y .= x

@testset "FunctionOp and constants" begin
    @test Array(gradient(x -> sum(Constant()(x) .* x), x)[1]) == [1, 2, 3]
    outer = FunctionOp(
        (a, b) -> a * b';
        backward = (dy, _, a, b) -> (dy * b, dy' * a),
        shape = (a, b) -> (a..., b...),
    )
    @test Array(outer(x, [1.0, 2.0])) == [1 2; 2 4; 3 6]
    @test check_gradient(outer, x, [1.0, 2.0])
    @test says(failure(FunctionOp(sum)(x)), OperatorError, "size ()", "shape")
end

struct Redefined <: NativeOp end
NativeOps.forward(::Redefined, _, (y,)) = y .= 1

@testset "redefining forward takes effect" begin
    @test Array(Redefined()(x)) == [1, 1, 1]
    @eval NativeOps.forward(::Redefined, _, (y,)) = y .= 2
    @test Array(Redefined()(x)) == [2, 2, 2]
end

@testset "everything survives garbage collection" begin
    collected(value) = (GC.gc(); value)
    op = Declared(
        arguments = [join(["da", "ta\0é"])],
        shapes = s -> collected((collect(s), [collect(s[1])])),
        fill = (in_data, out_data) -> collected(out_data)[1] .= collected(in_data[1] .+ 1),
    )
    y = collected(op(collected(NDArray([1.0, 2.0]))))
    saving = Callback(
        (ctx, x, _) -> (collected(ctx).saved = x),
        (ctx, _, _, _, dx) -> dx .= collected(ctx).saved,
    )
    back = collected(pullback(saving, y)[2])
    @test Array(collected(collected(back)()[1])) == [2, 3]
    clip = collected(operator(join(["cl", "ip"]); a_min = 0, a_max = 2))
    @test Array(collected(clip(x))) == [1, 2, 2] && list_arguments(clip) == ["data"]
end

@testset "copies and handles" begin
    original = NDArray([1, 2])
    io = IOBuffer()
    serialize(io, (original, original))
    a, b = deserialize(seekstart(io))
    c, d = deepcopy((original, original))
    original .+= 1
    @test a === b && c === d && Array(a) == Array(c) == [1, 2]
    dependent = original .+ 1
    free!(original)
    free!(original)
    @test Array(dependent) == [3, 4]
    @test says(caught(() -> original .+ 1), ArgumentError, "free!")
    @test says(caught(() -> NDArray(Int16[1])), ArgumentError, "Int16")
end
