# The rules of operators, graphs and arrays.

struct Cube <: NativeOp end

NativeOps.forward(::Cube, (x,), (y,)) = y .= x.^3

# Two results of floats, and one of integers, from floats and indices.
struct Pick <: NativeOp end

NativeOps.list_arguments(::Pick) = ["data", "indices"]
NativeOps.list_outputs(::Pick) = ["picked", "doubled", "again"]
NativeOps.infer_shape(::Pick, (x, at)) = ([x, at], [at, x, at])
NativeOps.infer_type(::Pick, (T, I)) = ([T, I], [T, T, I])
NativeOps.forward(::Pick, (x, at), (a, b, c)) = (a .= x[at]; b .= 2 .* x; c .= at)

# An array that is no `Array`, like those of FillArrays.
struct Constant{T, N} <: AbstractArray{T, N}
    value::T
    dims::Dims{N}
end

Base.size(a::Constant) = a.dims
Base.getindex(a::Constant, ::Int...) = a.value

const V = [1.0, 2.0, 3.0]

# The tangents of a call's function and arguments.
tangents(dy, call...; options...) = map(unthunk, rrule(call...; options...)[2](dy))

@testset "an operator on plain arrays" begin
    y, pull = rrule(Cube(), V)
    @test y isa NDArray && Array(y) == V.^3
    @test pull(V) == (NoTangent(), 3 .* V.^3)
    @test pull(ones(3))[2]::Vector{Float64} == 3 .* V.^2
    @test tangents(V, Cube(), NDArray(V))[2]::NDArray == 3 .* V.^3
    @test tangents(2, Cube(), 2.0f0)[2] === 24.0f0
    @test tangents([1 1 1], Cube(), V')[2]::Adjoint == 3 .* (V.^2)'
    @test tangents([1 1 1], Cube(), NDArray(V)')[2] isa typeof(NDArray(V)')
    @test tangents(ones(3, 3), Cube(), Diagonal(V))[2]::Diagonal == Diagonal(3 .* V.^2)
    @test tangents(ones(2), Cube(), view(V, 2:3))[2] == [12, 27]
    @test tangents(V, Cube(), [1, 2, 3])[2] === NoTangent()
    @test tangents(V, operator("elemwise_mul"), V, V)[2:3] == (V.^2, V.^2)
    node, pull = rrule(Cube(), Variable(:x))
    @test node isa Graph && pull(NoTangent()) === (NoTangent(), NoTangent())

    _, dx, dv = rrule(FunctionOp(*; shape = (A, _) -> A[1:1]), sparse(1.0I, 3, 3), V)[2](V)
    @test dv == V
    @test (@test_logs (:warn, r"sparse input of FunctionOp") unthunk(dx)) isa NotImplemented
end

@testset "the forms of a cotangent" begin
    x = Float32[1 2; 3 4]
    _, pull = rrule(Cube(), x)
    inplace = InplaceableThunk(dx -> dx .+= x, @thunk(x))
    for dy in (
            x',
            Diagonal([1, 2]),
            Constant(2.0, (2, 2)),
            sparse(x),
            x .> 2,
            NDArray(1.0x),
            @thunk(x),
            inplace,
        )
        @test pull(dy)[2]::Matrix{Float32} == 3 .* x.^2 .* Array(unthunk(dy))
    end
    @test pull(x .+ im)[2] == pull(reshape(x, 2, 2, 1))[2] == 3 .* x.^3
    @test pull([1 ZeroTangent(); 0 0])[2] == [3 0; 0 0]
    for dy in (ZeroTangent(), NoTangent(), @thunk(ZeroTangent()))
        @test pull(dy) === (NoTangent(), ZeroTangent())
    end
    @test_throws DimensionMismatch pull(ones(4))
    @test_throws DimensionMismatch pull(1.0)
    @test_throws "a rule lacks" pull(@not_implemented("none"))
end

@testset "several results" begin
    y, pull = rrule(Pick(), V, [3, 3])
    @test y == ([3, 3], 2V, [3, 3])
    @test pull(([1, 2], V, NoTangent())) == (NoTangent(), [2, 4, 9], NoTangent())
    @test pull(Tangent{typeof(y)}(@thunk([1, 2]), ZeroTangent(), [1, 1]))[2] == [0, 0, 3]
    @test pull(Tangent{Any}(ZeroTangent(), V, NoTangent()))[2] == 2V
    @test_throws "a tangent for each" pull(([1, 2], V))
    kept = FunctionOp(x -> x[x .> 1]; shape = _ -> (nothing,))
    @test tangents([5, 7], kept, V)[2] == [0, 5, 7]
end

struct Affine{W, S} <: NativeOp
    w::W
    inner::S
    fixed::Vector{Float64}
    count::Int
end

function NativeOps.forward(op::Affine, ctx, (x,), (y,))
    y .= Array(op.w) .* x .* rand(ctx.rng, 1:1000, 3) .* op.inner.scale .+ op.fixed
    return nothing
end

struct Product{W} <: NativeOp
    w::W
end

NativeOps.uses_ndarrays(::Product) = true
NativeOps.forward(op::Product, (x,), (y,)) = y .= op.w * x

struct Written{W} <: NativeOp
    w::W
end

NativeOps.forward(op::Written, (x,), (y,)) = y .= op.w .* x
NativeOps.backward(op::Written, (dy,), _, _, (dx,)) = dx .= op.w .* dy

@testset "an operator's fields" begin
    for w in (2V, NDArray(2V), view(2V, 1:3))
        op = Affine(w, (; scale = 0.5, name = :a), zeros(3), 1)
        y, pull = rrule(op, V)
        dop, dx = pull(ones(3))
        state, terms = NativeOps.random_state(), Array(y)
        @test dop isa Tangent{typeof(op)} && dx ≈ terms ./ V
        @test dop.w isa (w isa NDArray ? NDArray : Vector) && Array(dop.w) ≈ terms ./ 2V
        @test dop.inner.scale ≈ 2 * sum(terms)
        @test dop.count === dop.inner.name === NoTangent()
        @test NativeOps.random_state() == state
        @test (@test_logs (:warn, r"field fixed of Affine.*type parameter") dop.fixed) isa
            NotImplemented
    end
    W = reshape(1.0:9.0, 3, 3) .+ 0 |> collect
    for w in (W, NDArray(W))
        dop, dx = tangents(V, Product(w), V)
        @test dop.w == V * V' && dx == W' * V
    end
    dop, dx = @test_logs tangents(V, Written(2V), V)
    @test dx == 2 .* V.^2
    @test (@test_logs (:warn, r"field w of Written.*as an input") dop.w) isa NotImplemented

    # What only a field's tangent needs fails only when that is asked for.
    dop, dx = tangents(
        V,
        (A -> FunctionOp(x -> eigmax(Symmetric(A)) * x))(Matrix(2.0I, 3, 3)),
        V,
    )
    @test dx == 2V
    @test_throws "stop_gradient(op.field)" dop.f.A
    dop, _ = tangents(V, (c -> FunctionOp(x -> c .* x))(2.0f0), V)
    @test dop.f.c === 14.0f0
end

struct Layer
    w::NDArray
    b::Vector{Float64}
end

@testset "a graph" begin
    net = Cube()(Variable(:w) .* Variable(:x)) .+ Variable(:b)
    w, b, dw, dx = 2V, zeros(3), 12 .* V.^5, 24 .* V.^5
    for params in (
            (; w, b, other = "a"),
            Dict(:w => w, :b => b),
            Dict(:w => NDArray(w), :b => b),
            Layer(NDArray(w), b),
        )
        y, pull = rrule(net, params; x = V)
        dnet, dparams = pull(ones(3))
        @test y == 8 .* V.^6 && dnet === NoTangent() && dparams isa Tangent{typeof(params)}
        @test dparams[:w] == dw && dparams[:b]::Vector == ones(3)
        @test tangents(ones(3), net, params, V) == (dnet, dparams, dx)
        @test tangents(ones(3), net, params, (; x = V))[3].x == dx
    end
    _, dparams, dinputs = tangents(V, net, (; w, b), (; x = V, b))
    @test iszero(dparams.b) && dinputs.b == V
    @test iszero(tangents(ZeroTangent(), net, (; w, b), V)[2])

    table, at = Variable(:table), Variable(:at)
    pair = Graph(operator("take")(table, at), table .* 2)
    _, dparams, dinputs = tangents(([1, 1], V), pair, (; table = V), (; at = [0, 0]))
    @test dparams.table == [4, 4, 6] && dinputs === NoTangent()

    @test_throws "no variable named z" rrule(net, (; w, b); z = V)
    @test_throws "name all the inputs" rrule(net, (; w), V; b)
    @test_throws ArgumentError rrule(net, (; w); x = V)
end

@testset "a loaded ONNX network" begin
    built, path = operator("FullyConnected"; num_hidden = 2)(Variable(:data); name = :fc),
        tempname()
    save_onnx(path, built, init_params(built; data = (3, 1)); data = (3, :batch))
    net, params = load_onnx(path)
    x, dy = rand(Float32, 3, 4), rand(Float32, 2, 4)
    expected, dx = pullback((p, x) -> net(p, x), params, NDArray(x))[2](dy)
    _, dparams, dinput = tangents(
        dy,
        net,
        NamedTuple(k => Array(v) for (k, v) in params),
        x,
    )
    @test dinput::Matrix{Float32} == dx
    @test length(expected) == 2 && all(dparams[k]::Array == v for (k, v) in expected)
end

@testset "training mode and states" begin
    norm = operator("BatchNorm"; momentum = 0.5, fix_gamma = false)
    mean, variance = NDArray([0.0]), NDArray([1.0])
    _, pull = rrule(norm, [1.0 3.0], [1.0], [0.0], mean, variance)
    @test pull([1 2])[4] == pull([1 2])[4] == [3]
    @test iszero(pull([1 2])[5]) && Array(mean) == [1]
    @test 0 < count(iszero, Array(rrule(operator("Dropout"; p = 0.5), ones(100))[1])) < 100
end

@testset "into and out of the engine" begin
    @test tangents(NDArray(V), NDArray, V)[2]::Vector{Float64} == V
    @test tangents(NDArray{Float32}(V), NDArray{Float32}, V; device = cpu())[2]::Vector{
        Float64,
    } ==
        V
    @test tangents(Constant(1, (3,)), NDArray{Float64}, NDArray{Float32}(V))[2]::NDArray{
        Float32,
    } ==
        ones(3)
    @test tangents(NDArray(2.0), NDArray, 1.0f0)[2] === 2.0f0
    @test tangents(V, NDArray{Int}, V)[2] ===
        tangents(V, Array, NDArray([1, 2, 3]))[2] ===
        NoTangent()
    for f in (Array, Vector{Float32}, collect)
        y, pull = rrule(f, NDArray(V))
        @test y::Vector == V &&
            pull(@thunk(Constant(2, (3,))))[2]::NDArray{Float64} == fill(2, 3)
        @test pull(ZeroTangent())[2] === ZeroTangent()
    end
    @test ProjectTo(1.0f0)(NDArray(2.0)) === 2.0f0
    @test tangents(2, getindex, NDArray(1.0f0))[2]::NDArray{Float32, 0} == fill(2)
end

struct Caller <: RuleConfig{HasReverseMode} end

@testset "layers, reductions and dot expressions" begin
    x, dy = rand(4, 4, 1, 1), rand(2, 2, 1, 1)
    w = NDArray(rand(3, 3, 1, 1))
    expected = pullback((x, w) -> conv(x, w; stride = 1), NDArray(x), w)[2](dy)
    _, dx, dw = tangents(dy, conv, x, w; stride = 1)
    @test dx::Array == expected[1] && dw::NDArray == expected[2]
    @test tangents(V, dropout, V, 0.0)[2:3] == (V, NoTangent())
    @test tangents(2, prod, NDArray(V))[2] == [12, 6, 4]
    @test tangents([1 2], sum, NDArray(ones(2, 2)); dims = 1)[2] == [1 2; 1 2]
    @test_throws "among its keywords" rrule(
        gru,
        ones(1, 1, 1),
        ones(3, 1),
        ones(3, 1);
        state = ones(1, 1),
    )

    dotted(f, args...) = tangents(
        ones(3),
        Caller(),
        Broadcast.broadcasted,
        NativeOps.NDStyle(),
        f,
        args...,
    )[3:end]
    @test dotted(muladd, NDArray(V), 2.0, Broadcast.broadcasted(+, V, 1)) ==
        (NoTangent(), fill(2, 3), 6, ones(3))
    @test dotted(Base.literal_pow, Ref(^), NDArray(V), Ref(Val(3)))[3] == 3 .* V.^2
    df, dx = dotted((c -> v -> c * v)(2.0), NDArray(V))
    @test dx == fill(2, 3)
    @test (@test_logs (:warn, r"make it an operand") df.c) isa NotImplemented
end

@testset "failures" begin
    @test_throws "an input is a Vector{ComplexF64}" rrule(Cube(), complex(V))
    y, pull = rrule(FunctionOp(x -> error("forward")), V)
    @test says(caught(() -> rrule(Array, y)), OperatorError, "forward")
    _, pull = rrule(FunctionOp(identity; backward = (_...) -> error("backward")), V)
    @test says(caught(() -> pull(V)), OperatorError, "backward")
    @test tangents(V, Cube(), V)[2] == 3 .* V.^3
end
