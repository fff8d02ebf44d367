# Structs and closures as models.

using LinearAlgebra: Diagonal
using NativeOps: FieldTypeError, map_leaves

include("../support/errors.jl")

vector(values...) = NDArray(Float64[values...])

struct Scale{W, F}
    w::W
    f::F
end

struct Stack
    layers::Vector{Any}
    bias::NDArray{Float64, 1}
    steps::Int
    dims::UnitRange{Int}
    Stack(start::Float64) = new(
        Any[
            Scale(vector(start, 2start), relu),
            Scale(vector(3start, start), identity),
            tanh,
        ],
        vector(0, start),
        Int(start),
        1:1,
    )
end

mutable struct Cell
    const w::NDArray
    state::Any
    next::Cell
    Cell(w) = new(w, nothing)
end

struct Settings{T}
    value::T
end

# The gradient of `sum(w .* w)` by each array in `model`.
squares(model) = only(gradient(
    m -> sum(w -> sum(w .* w), NativeOps.array_leaves(m)),
    model,
))
values_of(model) = Array.(NativeOps.array_leaves(model))

function boxed(start)
    w = nothing
    w = vector(start)
    return x -> w .* x
end

function ring(start)
    a, b = Cell(vector(start)), Cell(vector(2start))
    a.next, b.next = b, a
    return a
end

function self_holding(start)
    list = Any[vector(start)]
    return push!(list, Settings(list))[2]
end

const MODELS = (
    Stack,
    boxed,
    ring,
    self_holding,
    start -> Ref(vector(start)),
    start -> Scale(Diagonal(vector(start, 1)), vector(start)'),
    start -> Settings(Dict(:a => (Cell(vector(start)), 1), :b => UInt64(7))),
)

@testset "the form of a gradient" begin
    model = Stack(1.0)
    (g,) = gradient(model) do m
        @test m isa Stack && m.layers[3] === tanh
        sum(m.layers[1].f.(m.layers[1].w) .* m.layers[2].w .+ m.bias)
    end
    @test g ==
        (
            layers = [(w = [3, 1], f = nothing), (w = [1, 2], f = nothing), nothing],
            bias = [1, 1],
            steps = nothing,
            dims = nothing,
        )
    @test squares(boxed(3)) == (; w = (; contents = [6]))
    @test squares(Cell(vector(1))) == (w = [2], state = nothing, next = nothing)
    @test squares(ring(1)).next == (w = [4], state = nothing, next = nothing)
    cubic(m) = sum(only(gradient(n -> sum(n[] .* n[] .* n[]), m)).x)
    @test only(gradient(cubic, Ref(vector(2)))) == (; x = [12])
    y, back = pullback(w -> Scale(w .* w, relu), vector(3))
    @test y isa Scale && only(back((w = [2.0], f = nothing))) == [12]
    @test says(caught(() -> squares(Settings(1.0))), ArgumentError, "pass an NDArray")
end

@testset "every call takes model $index" for (index, make) in enumerate(MODELS)
    model, start = make(1.0), values_of(make(1.0))
    @test !isempty(start)
    optimiser, kv = SGD(; lr = 0.25, momentum = 0.5), init!(KVStore(), model)
    setupdater!(kv, SGD(; lr = 0.25))
    push!(kv, squares(model))
    @test values_of(pull!(kv, make(5.0))) == start ./ 2
    @test update!(optimiser, model, squares(model)) === model === recover!(model)
    @test values_of(model) == start ./ 2

    path, like = tempname(),
        (model = make(5.0), optimiser = SGD(; lr = 0.25, momentum = 0.5))
    save_arrays(path, (; model, optimiser))
    run = load_arrays(path, like)
    @test typeof(run) == typeof(like) && values_of(like.model) == values_of(make(5.0))
    update!(run.optimiser, run.model, squares(run.model))
    @test all(iszero, values_of(run.model))

    moved = to_device(model, cpu())
    @test typeof(moved) == typeof(model)
    @test all(NativeOps.array_leaves(moved) .=== NativeOps.array_leaves(model))
end

@testset "a failed step is recovered from" begin
    model = Scale(vector(1), relu)
    update!(SGD(), model, (; w = FunctionOp(x -> error("bad batch"))(vector(1))))
    @test_throws OperatorError synchronize()
    @test_throws OperatorError wait(model.w)
    @test Array(recover!(model).w) == [1]
    for call in (recover!, m -> init!(KVStore(), m), m -> pull!(KVStore(), m))
        @test says(caught(() -> call(Settings(1))), ArgumentError, "holds no NDArrays")
    end
end

@testset "a gradient for a part that a struct lacks" begin
    model, dw = Scale(vector(1), (; b = vector(1))), vector(1)
    @test_throws "gradient for v," update!(SGD(), model, (; w = dw, v = dw))
    @test_throws "gradient for f.c," update!(SGD(), model, (; w = dw, f = (b = dw, c = dw)))
    @test Array(model.w) == Array(model.f.b) == [1]
    update!(SGD(; lr = 0.5), model, (; w = dw, v = nothing))
    # A collection may pick some of the parameters.
    update!(SGD(; lr = 0.25), (; model.w), (; w = dw, v = dw))
    @test Array(model.w) == [0.25]
end

@testset "an array in two places is one parameter" begin
    w = vector(1)
    model = Scale(w, Settings(w))
    (g,) = gradient(m -> sum(3 .* m.w .- m.f.value), model)
    @test g == (w = [3], f = (; value = [-1]))
    update!(Adam(; lr = 0.1), model, g)
    @test Array(w) ≈ [0.9]

    cell = Cell(vector(1))
    model = Scale(cell, cell)
    (g,) = gradient(m -> (@test(m.w === m.f); sum(3 .* m.w.w .- m.f.w)), model)
    @test g == (w = (w = [2], state = nothing, next = nothing), f = nothing)
    update!(SGD(; lr = 0.25), model, g)
    @test Array(cell.w) == [0.5]
    @test_throws "earlier place" update!(SGD(), model, (w = g.w, f = g.w))

    path = tempname()
    save_arrays(path, model)
    loaded = load_arrays(path, model)
    @test loaded.w === loaded.f !== cell && loaded.w.w == [0.5]

    tied(matrix) = (w = NDArray(matrix); Scale(w, w'))
    save_arrays(path, tied([1.0 2.0; 3.0 4.0]))
    loaded = load_arrays(path, tied(zeros(2, 2)))
    loaded.w .+= 1
    @test Array(loaded.f) == [2 4; 3 5]
    parts = Scale(view(loaded.w, :, 1), view(loaded.w, 1, :))
    save_arrays(path, parts)
    @test_throws "would come apart" load_arrays(path, parts)
end

@testset "what the function stores in a model stays there" begin
    cell = Cell(vector(2))
    model = Scale(cell, Any[cell.w])
    (g,) = gradient(model) do m
        m.w.state, m.w.next = (m.w.w .* 3, m.w.w), m.w
        push!(m.f, m.w.state[1])
        sum(m.w.state[1])
    end
    @test g.w == (w = [3], state = nothing, next = nothing)
    @test cell.state[1] == [6] && cell.state[2] === cell.w && cell.next === cell
    @test model.f[1] === cell.w && model.f[2] === cell.state[1]
end

mutable struct Counter <: NativeOp
    calls::Int
    kept::Any
end

NativeOps.forward(op::Counter, (x,), (y,)) = (op.calls += 1; y .= x)
NativeOps.backward(::Counter, (dy,), _, _, (dx,)) = dx .= dy

@testset "a mutable operator" begin
    op = Counter(0, nothing)
    (g,) = gradient(m -> sum(m.f(m.w)), Scale(vector(1), op))
    @test g == (w = [1], f = nothing) && op.calls == 1
    op.kept = vector(1)
    @test says(
        caught(() -> squares(Scale(vector(1), op))),
        ArgumentError,
        "Counter",
        "mutable",
    )
    op(vector(1))
    @test to_device(op, cpu()).calls == 2
end

@testset "plain arrays are not silently untrained" begin
    for constant in ([1.0], Settings([1.0]), SparseNDArray([1.0 0.0]))
        g = @test_logs (:warn, r":f in a Scale.*not be trained") squares(Scale(
            vector(1),
            constant,
        ))
        @test g == (w = [2], f = nothing)
    end
    @test_logs (:warn, r":b in a NamedTuple") squares((a = vector(1), b = Settings([1.0])))
    @test_logs squares(Scale(vector(1), (0:0.5:1, [1, 2], Adam())))
    @test_throws ArgumentError squares((a = vector(1), b = [1.0]))
end

@testset "files" begin
    path = tempname()
    names(x) = (save_arrays(path, x); sort!(string.(keys(load_arrays(path)))))
    @test names(Stack(2.0)) == ["bias", "layers[1].w", "layers[2].w", "steps"]
    @test load_arrays(path, Stack(1.0)).steps == 2
    @test_throws "no array named w" load_arrays(path, Cell(vector(1)))
    @test names(Scale(vector(1), (Settings([2.0]), Ref(3), Settings(4)))) ==
        ["f[1].value", "f[2].x", "w"]
    (; f) = load_arrays(path, Scale(vector(0), (Settings([0.0]), Ref(0), Settings(0))))
    @test (f[1].value, f[2][], f[3].value) == ([2], 3, 0)

    # As in the first release, a struct without NDArrays is a constant of a collection.
    like = (w = vector(1), a = Settings([1.0]), b = Settings(Adam()))
    @test names(like) == ["w"]
    loaded = load_arrays(path, like)
    @test loaded.a === like.a && loaded.b === like.b
    update!(like.b.value, like.w, vector(1))
    save_arrays(path, like)
    @test load_arrays(path, (; b = Settings(Adam()))).b.value.state == like.b.value.state
end

@testset "a graph's parameters" begin
    net = Variable(:w) .* Variable(Symbol("f.value")) .* Variable(:x)
    model = Scale(vector(2), Settings(vector(3)))
    (g,) = gradient(m -> sum(net(m; x = [5.0])), model)
    @test g == (w = [15], f = (; value = [10]))
    @test isempty(init_params(net, model; x = Float64 => (1,)))
    prefix = tempname()
    save_checkpoint(prefix, 0, net, model)
    @test load_checkpoint(prefix, 0)[2] == Dict(:w => [2], Symbol("f.value") => [3])
    @test_throws "give inputs as keywords" net(vector(1))
end

struct Typed{T, M <: AbstractVector{T}, N}
    w::M
    rate::T
    rest::NTuple{N, Settings{M}}
end

@testset "map_leaves" begin
    widened(x) = x isa NDArray ? big.(Array(x)) : x
    sizes = Any[1, 2]
    model = map_leaves(widened, Scale(Typed(vector(1), 0.5, (Settings(vector(2)),)), sizes))
    @test model.w isa Typed{BigFloat, Vector{BigFloat}, 1} && model.f === sizes
    @test (model.w.w, model.w.rate, model.w.rest[1].value) == ([1], 0.5, [2])
    closure = let w = vector(2)
        x -> w .* x
    end
    @test map_leaves(widened, closure)(3)::Vector{BigFloat} == [6]
    @test map_leaves(widened, Ref([vector(1)])) isa Ref{Vector{Vector{BigFloat}}}
    @test says(
        caught(() -> map_leaves(widened, Stack(1.0))),
        FieldTypeError,
        "bias",
        "Stack",
    )
    @test caught(() -> map_leaves(widened, ring(1))) isa FieldTypeError
    copied = map_leaves(identity, ring(1))
    @test copied.next.next === copied
end
