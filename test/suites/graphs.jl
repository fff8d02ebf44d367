using Statistics: mean

include("../support/callback.jl")
include("../support/errors.jl")

struct Softmax <: NativeOp end

NativeOps.list_arguments(::Softmax) = [:data, :label]
NativeOps.infer_shape(::Softmax, (data, _)) = ([data, (data[end],)], [data])
NativeOps.forward(::Softmax, (x, _), (y,)) = y .= exp.(x) ./ sum(exp, x; dims = 1)
NativeOps.backward(::Softmax, _, (_, label), (y,), (dx, _)) = dx .= y .-
    (axes(y, 1) .== label')

# Adds a parameter, counts its runs in a state, and counts its inferences here.
struct Shift <: NativeOp end

const INFERENCES = Ref(0)
const BAD_RANK = DomainError("rank")

NativeOps.list_arguments(::Shift) = ["data", "offset"]
NativeOps.list_auxiliary_states(::Shift) = ["runs"]
NativeOps.init_param(::Shift, name, shape) = name == :offset ? fill(2, shape) : 10

function NativeOps.infer_shape(::Shift, (data, _))
    INFERENCES[] += 1
    return length(data) == 2 ? ([data, data[1:1]], [data], [(1,)]) : throw(BAD_RANK)
end

NativeOps.forward(::Shift, ctx, (x, b), (y,)) = (ctx.aux[1][1] += 1; y .= x .+ b)
NativeOps.backward(::Shift, (dy,), _, _, (dx, db)) = (dx .= dy; sum!(db, dy))

mutable struct Head <: NativeOp
    count::Int
    added::NDArray{Float32, 1}
end

NativeOps.infer_shape(op::Head, shapes) = (shapes, [(op.count,)])
NativeOps.forward(op::Head, (x,), (y,)) = y .= x[1:op.count] .+ op.added[1]

@enum Mode nearest linear

@kwdef struct Proposal <: NativeOp
    scales::Tuple{Vararg{Int}}
    ratios::Vector{Float32} = [0.5, 1]
    scored::Bool = true
    label::String = "None"
    limit::Union{Nothing, Int} = nothing
    mode::Mode = nearest
    extra::Any = 1
end

@kwdef struct Paced <: NativeOp
    lr_mult::Float64 = 1
end

@kwdef struct Par{T, S} <: NativeOp
    rate::T
    sizes::S = nothing
end

struct Classes <: NativeOp
    names::Vector{String}
end

struct Window{N} <: NativeOp
    width::Int

    Window{N}(width::Int) where {N} = width > 0 ? new{N}(width) : error("too narrow")
end

fails(f, text::String, T::Type = ArgumentError) = says(caught(f), T, text)

dense(x, n::Int, name::Symbol) = operator("FullyConnected"; num_hidden = n)(x; name)
reloaded(g::Graph) = (path = tempname(); save_graph(path, g); load_graph(path))

const FOLDER = mktempdir()
const DATA = Float32[1 2 3 4; -1 -2 1 2; 3 1 4 1] ./ 4
const LABEL = Float32[1, 2, 2, 1]
const NET = Softmax()(dense(Shift()(Variable(:data); name = :shift), 2, :fc); name = :loss)

@testset "names and sizes" begin
    @test list_arguments(NET) == [:data, :shift_offset, :fc_weight, :fc_bias, :loss_label]
    @test (list_auxiliary_states(NET), list_outputs(NET)) == ([:shift_runs], [:loss_output])
    @test list_arguments(Softmax()(; name = :s)) == [:s_data, :s_label]
    @test list_arguments(Softmax()(nothing, Variable(:y); name = :s)) == [:s_data, :y]
    @test list_arguments(NET[:shift_output]) == [:data, :shift_offset]
    (; arguments, outputs, aux) = infer_shape(NET; data = (3, 4))
    @test (arguments[:fc_weight], arguments[:loss_label]) == ((3, 2), (4,))
    @test (outputs, aux) == (Dict(:loss_output => (2, 4)), Dict(:shift_runs => (1,)))

    halves = operator("split"; num_outputs = 2, axis = 0)(Variable(:x); name = :h)
    left, right = halves
    @test list_outputs(Graph(right, left)) == [:h_output1, :h_output0]
    @test map(Array, halves(; x = DATA)) == (DATA[:, 1:2], DATA[:, 3:4])
    @test_throws BoundsError halves[3]

    mistakes = [
        "has 2 outputs" => () -> relu.(halves),
        "cannot take an array" => () -> Softmax()(NET, NDArray(LABEL)),
        "cannot take an array" => () -> NET .+ NDArray(LABEL),
        "takes 2 inputs" => () -> Softmax()(NET, NET, NET),
        "must be a variable" => () -> Shift()(NET, NET, NET),
        "similar: fc_output" => () -> NET[:fc_out],
        "no variable named date" => () -> infer_shape(NET; date = (3, 4)),
        "shape of data cannot be inferred" => () -> infer_shape(NET),
        "give a size such as" => () -> infer_shape(NET; data = (3, -1)),
        "needs a value for shift_offset, " => () -> NET(; data = DATA),
        "are Symbols" => () -> NET(Dict("data" => DATA)),
    ]
    @testset "$text" for (text, mistake) in mistakes
        @test fails(mistake, text)
    end
    @test_throws BAD_RANK infer_shape(NET; data = (3,))
end

@testset "first values" begin
    params = init_params(NET; data = (300, 4), loss_label = Int64 => (4,))
    @test Set(keys(params)) == Set([:shift_offset, :shift_runs, :fc_weight, :fc_bias])
    @test Array(params[:shift_offset]) == fill(2, 300) && Array(params[:shift_runs]) == [10]
    @test Array(params[:fc_bias]) == [0, 0]
    @test 0.9 < maximum(abs, Array(params[:fc_weight])) / sqrt(6 / 302) <= 1
    delete!(params, :fc_bias)
    @test Set(keys(init_params(NET, params; data = (300, 4)))) ==
        Set([:fc_bias, :loss_label])
    norm = init_params(operator("BatchNorm")(; name = :n); n_data = Float64 => (2, 5))
    @test [Array(norm[Symbol(:n_, part)]) for part in (:gamma, :beta, :moving_var)] ==
        [[1, 1], [0, 0], [1, 1]]
    @test eltype(norm[:n_gamma]) == Float64
end

@testset "runs and gradients" begin
    params = init_params(NET; data = (3, 4), loss_label = (4,))
    params[:unused] = NDArray(LABEL)
    run(params) = NET(params; data = DATA, loss_label = LABEL)
    w, x = Array(params[:fc_weight]), DATA .+ 2
    p = exp.(w'x) ./ sum(exp.(w'x); dims = 1)
    @test Array(run(params)) ≈ p
    dy = p .- ([1, 2] .== LABEL')
    grads, = pullback(run, params)[2]()
    @test Array(grads[:fc_weight]) ≈ x * dy'
    @test Array(grads[:shift_offset]) ≈ vec(sum(w * dy; dims = 2))
    @test grads[:shift_runs] === nothing

    before = INFERENCES[]
    run(params), pullback(run, params)
    @test INFERENCES[] == before
    @test Array(params[:shift_runs]) == [14]

    params[:fc_weight] = NDArray(DATA)
    @test fails(() -> run(params), "fc_weight = Float32 (3, 4)", DimensionMismatch)
    loss = operator("SoftmaxOutput")(Variable(:x), vec(Variable(:label)))
    @test Array(loss(; x = DATA)) ≈ exp.(DATA) ./ sum(exp.(DATA); dims = 1)
end

@testset "inputs after the parameters" begin
    g, x = Variable(:w) * Variable(:x), Float32[1, 2, 3, 4]
    @test Array(g((; w = DATA), x)) == Array(g(Dict(:x => x), DATA)) == DATA * x
    @test Array(g((;), (; x, w = DATA))) == DATA * x
    @test Array(gradient(x -> sum(g((; w = DATA), x)), NDArray(x))[1]) ==
        vec(sum(DATA; dims = 1))
    @test fails(() -> g((;), DATA, x), "name all the inputs")
    @test fails(() -> g((;), x), "lacks x, w; name all the inputs, as in g(params; x = x)")
    @test fails(() -> g((; x, w = DATA), x), "lacks none")
    @test fails(() -> g((;), x; w = DATA), "name all the inputs")
    @test fails(() -> g((; w = DATA), (; y = x)), "no variable named y")
end

@testset "a callback may use statistics that a batch norm only reads" begin
    params = map(
        NDArray,
        (bn_gamma = [2.0], bn_beta = [1.0], bn_moving_mean = [1.0], bn_moving_var = [4.0]),
    )
    x = NDArray([3.0 5.0])
    function normalise(; options...)
        norm = operator("BatchNorm"; eps = 0, fix_gamma = false, options...)
        g = norm(Variable(:data); name = :bn)
        return Callback{true}((_, x, y) -> y .= g(params; data = x))
    end
    @test Array(normalise()(x)) == [3 5]
    @test Array(Callback{true}(
        (_, x, y) -> y .= batchnorm(params[1], params[2], x, params[3], params[4]; eps = 0),
    )(x)) ==
        [3 5]
    @test Array(with_training(() -> normalise(; use_global_stats = true)(x), true)) == [3 5]
    @test says(
        failure(with_training(() -> normalise()(x), true)),
        OperatorError,
        "read-only",
    )
    @test Array(params.bn_moving_mean) == [1]
end

@testset "fields are read at each run" begin
    op = Head(2, NDArray([10.0f0]))
    g = 2op(Variable(:x))
    first = g(; x = LABEL)
    op.added .+= 10
    second = g(; x = LABEL)
    op.count, op.added = 3, NDArray([30.0f0])
    @test Array.([first, second, g(; x = LABEL)]) == [[22, 24], [42, 44], [62, 64, 64]]
end

@testset "intermediate values share memory" begin
    x = NDArray(zeros(Float32, 1 << 16))
    live = FunctionOp(_ -> [memory_stats().live]; shape = _ -> (1,))
    g = live(foldl((g, _) -> -g, 1:50; init = Variable(:x)))
    synchronize()
    before = memory_stats().live
    @test Array(g(; x))[1] - before < 4sizeof(Float32) * length(x)
end

@testset "array functions, saved and loaded" begin
    a, b = Variable(:a), Variable(:b)
    values = (a = DATA, b = DATA[:, 1] .+ 1)
    cases = [
        (a, b) -> transpose(a) * b,
        (a, b) -> b' * a,
        (a, b) -> 1 .- a ./ b .+ 2 .* a.^2,
        (a, b) -> vcat(a, -a)[2:5, 2:end],
        (a, b) -> a[end:-1:1, 2] + b,
        (a, b) -> permutedims(reshape(hcat(a, a), 2, :, 4), (3, 1, 2)),
        (a, b) -> sum(abs2, a; dims = 2) - mean(a; dims = 2),
        (a, b) -> dropdims(maximum(reverse(a; dims = 2); dims = 1); dims = 1),
        (a, b) -> clamp.(a, 0, 0.5),
    ]
    # `broadcast_node` is what a dot expression calls, and it compiles nothing for each function.
    broadcasts = Any[
        (f, Any[:b])
        for f in keys(NativeOps.UNARY_NODES)
        if f ∉ (!, asin, acos, atanh, acosh)
    ]
    for f in keys(NativeOps.BINARY_NODES), args in (
            Any[:b, :a],
            Any[:b, 0.75f0],
            Any[0.75f0, :b],
        )
        push!(broadcasts, (f, args))
    end
    graphs = Graph[f(a, b) for f in cases]
    expected = Any[f(values...) for f in cases]
    for (f, args) in broadcasts
        push!(
            graphs,
            NativeOps.broadcast_node(f, Any[x isa Symbol ? Variable(x) : x for x in args]),
        )
        item(x, i) = x isa Symbol ? values[x][mod1(i, length(values[x]))] : x
        result = Array{Float32}(undef, :a in args ? (3, 4) : (3,))
        foreach(i -> result[i] = f(Any[item(x, i) for x in args]...), eachindex(result))
        push!(expected, result)
    end
    all = reloaded(Graph(graphs))
    results = collect(Any, all(values))
    agrees(i) = size(results[i]) == size(expected[i]) && Array(results[i]) ≈ expected[i]
    @test list_outputs(all)[filter(!agrees, eachindex(results))] == []
    @test Array(onecold(logsoftmax(a))(values)) == [3, 1, 3, 1]
    @test Array((a ./ 255)(; a = UInt8[51])) ≈ [0.2]

    odd(x, k) = x > 0 ? k * x : x
    g = odd.(a, 3)
    @test Array(g(values)) == odd.(DATA, 3)
    @test fails(() -> save_graph(tempname(), g), "no operator for odd")
end

@testset "integers and numbers" begin
    x = Variable(:x)
    result(g::Graph, values::Vector) = Array(reloaded(g)(; x = values))
    @test result(clamp.(x, -0.5, 0.5), Int32[-3, 0, 3]) == [-0.5, 0, 0.5]
    @test result(clamp.(x, -1, 300), UInt8[0, 100, 200]) == [0, 100, 200]
    @test result(clamp.(x, 0, 0.5), Float32[1]) isa Vector{Float32}
    @test result(x .== 2^53 + 1, [2^53, 2^53 + 1]) == [0, 1]
    @test result(x .< 2, [false, true]) == [1, 1]
    @test result(x .- 300, UInt8[45]) == [1]
    @test result(operator("hard_sigmoid")(x), Int32[0, 1, 3]) ≈ [0.5, 0.7, 1]
    for g in (x .> 300, max.(x, -1), mod.(x, 256), clamp.(x, 300, 400))
        @test fails(() -> result(g, UInt8[44]), "out of the range of UInt8")
    end
    for T in (Bool, UInt8, Float16)
        @test result(onecold(x), T[zeros(2049); 1; 0]) == [2050]
    end
end

@testset "a 0 in a shape is inferred" begin
    state(shape; maker = "_ones") = operator(maker; shape)(; name = :h)
    x = Variable(:x)
    step = dense(x, 5, :input) + dense(state((0, 2)), 5, :recurrent)
    params = init_params(step; x = (3, 4))
    wx, wh = Array(params[:input_weight]), Array(params[:recurrent_weight])
    for data in (DATA, DATA[:, 1:1], DATA[:, 1:3])
        @test Array(reloaded(step)(params; x = data)) ≈ wx'data .+ sum(wh'; dims = 2)
    end
    for (g, expected) in (
            x + state((0, 0)) => DATA .+ 1,
            x + operator("_full"; value = 2)(; name = :h) => DATA .+ 2,
            x .+ operator("_full"; value = 2)(; name = :h) => DATA .+ 2,
            vcat(x, state((0, 1))) => [DATA; ones(1, 4)],
            x + vcat(state((0, 1)), state((0, 2); maker = "_zeros")) => DATA .+ [1, 0, 0],
            x .* vec(state((0, 3)))[1:3] => nothing,
            x .+ state((0, 3)) => nothing,
            hcat(x, state((0, 3))) => nothing,
            Graph(x, reshape(state((0, 3)), 4, :)) => nothing,
        )
        if expected === nothing
            @test fails(() -> g(; x = DATA), "node h (_ones): nothing decides the length")
        else
            @test Array(g(; x = DATA)) == expected
        end
    end
    noise = Array((x + operator("_random_normal")(; name = :noise))(; x = 0DATA))
    @test size(noise) == (3, 4) && allunique(noise)
    @test fails(() -> (x + state((0, 2)))(; x = DATA), "no length fits", DimensionMismatch)
    @test fails(() -> (x + state((0, 3)))(; x = Float64.(DATA)), "convert it to Float64")
    @test size(operator("_zeros"; shape = (0, 3))()) == (3, 0)

    path = joinpath(FOLDER, "state.json")
    save_graph(path, x + dense(Variable(:h; shape = (2, 77)), 3, :recurrent))
    write(path, replace(read(path, String), "77" => "0"))
    @test infer_shape(load_graph(path); x = (3, 4)).arguments[:h] == (2, 4)
end

@testset "layers" begin
    params = Dict(
        :x => NDArray(rand(Float32, 6, 5, 2, 3)),
        :w => NDArray(rand(Float32, 3, 2, 2, 4)),
    )
    model(x, w) = meanpool(
        maxpool(conv(x, w; stride = (1, 2), pad = (1, 0)), (2, 1)),
        (1, 2),
    )
    g = dropout(model(Variable(:x), Variable(:w)), 0.5)
    expected = Array(model(params[:x], params[:w]))
    save_checkpoint(joinpath(FOLDER, "layers"), 0, g, params)
    @test Array(g(params)) ≈ expected
    @test Array(load_checkpoint(joinpath(FOLDER, "layers"), 0)[1](params)) ≈ expected
    @test fails(() -> save_graph(tempname(), g), "the size of its weight")
end

@testset "checkpoints" begin
    prefix, params = joinpath(FOLDER, "nét"),
        init_params(NET; data = (3, 4), loss_label = (4,))
    @test fails(
        () -> save_checkpoint(prefix, 7, NET, params),
        "register_op(\"shift\", Shift)",
    )
    register_op("shift", Shift)
    register_op("softmax", Softmax)
    save_checkpoint(prefix, 7, NET, merge(params, Dict(:unused => NDArray(LABEL))))
    @test Symbol("aux:shift_runs") in keys(load_arrays("$prefix-0007.params"))
    g, loaded = load_checkpoint(prefix, 7)
    @test loaded isa Dict{Symbol, NDArray} && keys(loaded) == keys(params)
    inputs = (data = DATA, loss_label = LABEL)
    @test Array(g(loaded; inputs...)) == Array(NET(params; inputs...))

    files() = [read(file) for file in readdir(FOLDER; join = true)]
    before = files()
    params[:fc_bias] = FunctionOp(x -> error("bad batch"))(params[:fc_bias])
    @test_throws OperatorError save_checkpoint(prefix, 7, NET[:fc], params)
    @test files() == before
    @test fails(() -> load_checkpoint(prefix, 8), "nét-0008.params")
end

@testset "a parameter of the wrong size names its file" begin
    prefix, x = joinpath(FOLDER, "misfit"), Variable(:data)
    file = "$prefix-0000.params"
    layer(name; attributes...) = operator(name; attributes...)(x; name = :n)
    function load_with(g::Graph, data::Dims, name::Symbol, dims::Dims)
        params = init_params(g; data)
        save_checkpoint(prefix, 0, g, params)
        params[name] = NativeOps.zeros(dims)
        save_arrays(file, params)
        return load_checkpoint(prefix, 0)
    end

    # No data could fit these, so loading refuses them.
    windows = (kernel = (3, 2), num_filter = 4, num_group = 2)
    for (g, name, dims, needed) in (
            (dense(x, 2, :n), :n_weight, (2, 3), "(0, 2), where 0 is any length"),
            (dense(x, 2, :n), :n_bias, (3,), "(2,)"),
            (layer("Convolution"; windows...), :n_weight, (3, 2, 1, 4), "(2, 3, 0, 4)"),
            (layer("Convolution"; windows...), :n_bias, (4, 1), "(4,)"),
            (layer("Deconvolution"; windows...), :n_weight, (2, 3, 4, 2), "(2, 3, 2, 0)"),
            (
                layer("Embedding"; input_dim = 5, output_dim = 3),
                :n_weight,
                (5, 3),
                "(3, 5)",
            ),
            (layer("BatchNorm"), :n_moving_var, (3,), "(2,)"),
        )
        load() = load_with(g, (5, 5, 2, 1), name, dims)
        @test fails(load, "$file: $name has shape $dims, but node n", DimensionMismatch)
        @test fails(load, "-symbol.json needs $needed", DimensionMismatch)
        save() = save_checkpoint(prefix, 0, g, Dict(name => NativeOps.zeros(dims)))
        name === :n_moving_var || @test fails(save, "needs $needed", DimensionMismatch)
    end

    misfits = Dict(:n_weight => NativeOps.zeros(2, 3), :n_bias => NativeOps.zeros(3))
    for name in keys(misfits)
        @test fails(
            () -> save_checkpoint(prefix, 0, dense(x, 2, :n), misfits),
            "$name has",
            DimensionMismatch,
        )
    end

    # Only the data shows these to be wrong.
    for (name, dims) in (:fc_weight => (5, 2), :shift_offset => (5,))
        g, params = load_with(NET, (3, 4), name, dims)
        run() = g(params; data = DATA)
        @test fails(run, "$name = Float32 $dims", DimensionMismatch)
        @test occursin(Regex("\\($name[^()]* as in \\Q$file\\E\\)"), caught(run).msg)
        params[name] = NativeOps.zeros(7)
        @test !occursin("($name", caught(run).msg)
    end
end

@testset "Custom attributes" begin
    function load(attrs::String, type::String = "proposal")
        path = joinpath(FOLDER, "custom.json")
        write(
            path,
            """{"heads": [[1, 0]], "nodes": [{"op": "null", "name": "x", "inputs": []},
            {"op": "Custom", "name": "rois", "inputs": [[0, 0]],
             "attr": {"op_type": "$type", "__lr_mult__": "0", $attrs}}]}""",
        )
        return load_graph(path)
    end
    fields(op::Proposal) = Any[getfield(op, field) for field in fieldnames(Proposal)]
    fields(g::Graph) = fields(NativeOps.graph_nodes(g)[end].object)
    register_op("proposal", Proposal)
    g = load(
        """ "scales": "(8L, 16,)", "scored": "False", "extra": "[(1, 'a,b'), None]" """,
    )
    extra = [(1, "a,b"), nothing]
    @test fields(g) == fields(Proposal(; scales = (8, 16), scored = false, extra))
    save_graph(joinpath(FOLDER, "again.json"), g)
    text = read(joinpath(FOLDER, "again.json"), String)
    @test occursin("\"(8L, 16,)\"", text) &&
        occursin("__lr_mult__", text) &&
        !occursin("ratios", text)

    op = Proposal((4,), [1.0e-9, Inf], false, " \"é\"", 3, linear, (0.5, [true], "it's"))
    @test fields(reloaded(op(Variable(:x)))) == fields(op)
    @test fields(load(""" "scales": "()", "ratios": "(8L, 16L)" """))[2] == [8, 16]
    again(op::NativeOp) = NativeOps.graph_nodes(reloaded(reloaded(op(Variable(
        :x,
    )))))[end].object
    for extra in ("3", "None", :name, 0.1f0, (0x01, Symbol("a\n\"")))
        @test again(Proposal(; scales = (), extra)).extra === extra
    end
    unsaved = Proposal(; scales = (), extra = linear)(Variable(:x))
    @test fails(() -> reloaded(unsaved), "field extra would load as \"linear\"")
    @test fields(load(
        raw""" "scales": "()", "extra": "['it\\'s', '\\xe9\\\\x']" """,
    ))[end] ==
        ["it's", "é\\x"]

    register_op("classes", Classes)
    @test fails(
        () -> load(raw""" "names": "['\\q']" """, "classes"),
        "custom.json: node 1 (rois): attribute names is",
    )

    register_op("par", Par)
    for op in (Par(; rate = 0.1f0), Par(Float16(2), (Int32(1), 0.5f0)), Par(0.1, 3))
        @test again(op) === op
    end
    @test again(Par(1, Float32[])) isa Par{Int, Vector{Float32}}
    path = joinpath(FOLDER, "par.json")
    save_graph(path, Par(; rate = 0.1f0)(Variable(:x); name = :p))
    write(path, replace(read(path, String), "Float32" => "run(`ls`)"))
    @test fails(() -> load_graph(path), "par.json: node 1 (p): the field types")
    register_op("window", Window)
    @test fails(() -> load(""" "width": "3" """, "window"), "its type parameters filled in")
    @test fails(() -> again(Window{2}(3)), "call register_op with the type $(Window{2})")
    register_op("window", Window{2})
    @test again(Window{2}(3)) === Window{2}(3)
    @test fails(
        () -> load(""" "width": "0" """, "window"),
        "custom.json: node 1 (rois): no $(Window{2}) can be made from its attributes: too narrow",
    )

    register_op("paced", Paced)
    @test fails(() -> reloaded(Paced(3)(Variable(:x))), "name of its field lr_mult")
    mistakes = [
        """ "scales": "(8, 1.5)" """ =>
            "custom.json: node 1 (rois): attribute scales is \"(8, 1.5)\"",
        """ "scales": "()", "scale": "1" """ => "unknown attribute \"scale\"",
        raw""" "scales": "()", "mode": "\u0000" """ =>
            "custom.json: node 1 (rois): attribute mode is",
        """ "scored": "1" """ => "attribute scales is missing",
    ]
    @testset "$text" for (attrs, text) in mistakes
        @test fails(() -> load(attrs), text)
    end
    @test fails(() -> load(""" "a": "1" """, "other"), "unregistered Custom types: other")
    @test fails(() -> load(""" "a": "1" """, "other"), "in its __init__")
    @test occursin("NativeOps.__init__", NativeOps.unregistered(FunctionOp(identity)))

    write(
        path,
        """{"heads": [[1, 0]], "nodes": [{"op": "Correlation", "name": "flow", "inputs": []},
        {"op": "Custom", "name": "rois", "inputs": [[0, 0]],
         "attrs": {"op_type": "proposal", "scales": "x", "tint": "1"}}]}""",
    )
    for text in (
            "unknown operators: Correlation",
            "attribute scales is",
            "unknown attribute \"tint\"",
        )
        @test fails(() -> load_graph(path), text)
    end
end

@testset "printing" begin
    @test repr(NET) == "Graph(loss_output)"
    @test repr("text/plain", NET) ==
        """
        Graph with 3 operators, 5 arguments and 1 auxiliary state
          name   operator        inputs                            attributes
          shift  Shift           data, shift_offset, shift_runs
          fc     FullyConnected  shift_output, fc_weight, fc_bias  num_hidden=2
          loss   Softmax         fc_output, loss_label
        outputs: loss_output"""
    drawing = repr("text/vnd.graphviz", relu.(Variable("a \"b\"")))
    @test occursin("n0 [shape=ellipse, label=\"a \\\"b\\\"\"];", drawing) &&
        occursin("n0 -> n1;", drawing)

    negate = operator("negative")
    deep = foldl((g, _) -> negate(g), 1:100; init = Variable(:x))
    @test count(
        '\n',
        sprint(
            show,
            "text/plain",
            deep;
            context = (:limit => true, :displaysize => (24, 80)),
        ),
    ) <
        24
end
