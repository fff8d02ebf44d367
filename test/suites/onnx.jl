# ONNX files and `replace`, from Julia. test/peers compares the operators with ONNX Runtime's.

include("../support/children.jl")
include("../support/errors.jl")
include("../support/protobuf.jl")

@kwdef struct Shift <: NativeOp
    by::Float32 = 1
    exact::Float64 = 1 / 3
    axes::Tuple{Int, Int} = (1, 2)
    on::Bool = true
    label::String = "7"
end

NativeOps.forward(op::Shift, (x,), (y,)) = y .= x .+ op.by
NativeOps.backward(::Shift, (dy,), _, _, (dx,)) = dx .= dy

const X = Float32[1 -2; -3 4]
const W = Dict(:w => NDArray(Float32[1 0; 1 1]))

function reloaded(net, params = W)
    path = tempname()
    save_onnx(path, net, params; x = (2, :batch))
    return load_onnx(path)
end

layer() = operator("relu")(Variable(:w) * Variable(:x); name = :act)
fields(net) = [node.object for node in NativeOps.graph_nodes(net; only_julia = true)]

@testset "a group norm is saved for images of any size" begin
    net, path = groupnorm(Variable(:g), Variable(:b), Variable(:x), 2), tempname()
    params, x = (; g = NativeOps.randn(4), b = NativeOps.randn(4)),
        NativeOps.randn(5, 7, 4, 3)
    save_onnx(path, net, params; x = (:width, :height, 4, :batch))
    loaded, weights = load_onnx(path)
    @test Array(loaded(weights; x)) ≈ Array(net(params; x))
end

@testset "a saved graph loads with its names, weights and free sizes" begin
    net, params = reloaded(layer() .* 2)
    @test collect(keys(params)) == [:w] && Set(list_arguments(net)) == Set([:x, :w])
    @test Array(net(params; x = X)) == [2 0; 0 4]
    @test Array(net[:act_output](params; x = [X X])) == [1 0 1 0; 0 2 0 2]
    @test Array(only(gradient(p -> sum(net(p; x = X)), params))[:w]) == [2 -6; -4 8]
    @test says(
        caught(() -> net(params; x = [X; X])),
        DimensionMismatch,
        "variable x",
        "(2, ?)",
    )
    @test says(
        caught(() -> net(params; x = [1 2; 3 4])),
        ArgumentError,
        "variable x",
        "Float32",
    )
    @test says(caught(() -> save_graph(tempname(), net)), ArgumentError, "MXNet")
end

@testset "what cannot be saved leaves the old file" begin
    path = tempname()
    write(path, "old")
    unsaved(net, params; sizes...) = caught(() -> save_onnx(path, net, params; sizes...))
    @test says(unsaved(layer(), W), ArgumentError, "nothing is given for x")
    @test says(unsaved(layer(), (;); x = (2, 2)), ArgumentError, "nothing is given for w")
    @test says(unsaved(layer(), W; x = (3, :batch)), ArgumentError, "inference failed")
    @test says(
        unsaved(operator("gamma")(layer()), W; x = (2, 2)),
        ArgumentError,
        "no operator",
        "Gamma",
    )
    @test says(unsaved(Shift()(layer()), W; x = (2, 2)), ArgumentError, "register_op")
    failed = operator("take"; mode = "raise")(W[:w], NDArray(Float32[0, 9]))
    @test unsaved(layer(), (; w = failed); x = (2, 2)) isa OperatorError
    @test read(path, String) == "old"
    astray = caught(
        () -> save_onnx(joinpath(tempname(), "net.onnx"), layer(), W; x = (2, 2)),
    )
    @test says(astray, ArgumentError, "its folder does not exist")
    @test says(caught(() -> load_onnx(path)), ArgumentError, path)
end

@testset "replace" begin
    for (net, kind) in ((layer(), "relu"), (first(reloaded(layer())), "Relu")), target in (
            kind,
            :act_output,
        )
        changed = replace(net, target => Shift())
        @test Array(changed(W; x = X)) == [2 -1; -1 3]
        @test list_outputs(changed) == [:act_output]
        @test Array(net(W; x = X)) == [1 0; 0 2]
    end
    twice = relu.(layer() .- 1)
    @test Array(replace(twice, "relu" => -)(W; x = X)) == [2 -1; -1 3]
    @test Array(replace(twice, :act => identity, "relu" => x -> x .* x)(W; x = X)) ==
        [0 9; 9 1]
    @test says(
        caught(() -> replace(twice, "Relu" => -)),
        ArgumentError,
        "no Relu node",
        "relu",
    )
    @test says(caught(() -> replace(twice, "act" => -)), ArgumentError, "Symbol(\"act\")")
    @test says(caught(() -> replace(twice, :w => -)), ArgumentError, "variable")
    @test says(
        caught(() -> replace(twice, :act => Returns(1))),
        ArgumentError,
        "must give a Graph",
    )
    halves = operator("SliceChannel"; num_outputs = 2)(Variable(:x))
    @test says(
        caught(() -> replace(halves, "SliceChannel" => -)),
        ArgumentError,
        "output 2 is used",
    )
end

@testset "a Julia operator stands in for a missing one" begin
    op, path = Shift(; by = 0.1, axes = (3, 4), on = false), tempname()
    for name in ("shift", "com.example::Shift")
        register_op(name, Shift)
        net, params = reloaded(op(layer()))
        @test fields(net) == fields(first(reloaded(net))) == [op]
        @test Array(net(params; x = X)) == [1 0; 0 2] .+ 0.1f0
    end
    save_onnx(path, op(layer()), W; x = (2, :batch))
    write(path, replace(read(path, String), "Shift" => "Other"))
    @test says(
        caught(() -> load_onnx(path)),
        ArgumentError,
        "register_op(\"com.example::Other\", T)",
    )

    save_graph(path, operator("negative")(Variable(:x)))
    write(
        path,
        replace(
            read(path, String),
            "\"op\": \"negative\"" =>
                "\"op\": \"_contrib_shift\", \"attrs\": {\"by\": \"2\"}",
        ),
    )
    @test says(
        caught(() -> load_graph(path)),
        ArgumentError,
        "_contrib_shift",
        "register_op",
    )
    register_op("_contrib_shift", Shift)
    @test Array(load_graph(path)(; x = X)) == X .+ 2
    save_graph(path, load_graph(path))
    @test occursin(
        r"\"op\": \"_contrib_shift\".*\"attrs\": {\"by\": \"2\"}",
        read(path, String),
    )
end

struct Twice <: NativeOp end
NativeOps.infer_shape(::Twice, (x,)) = ([x], [(2 * only(x),)])
NativeOps.forward(::Twice, (x,), (y,)) = y .= [x; x .* x]

@testset "a Julia operator stands in inside a loop" begin
    turn = message(
        1 => message(1 => "now", 2 => "next", 4 => "Twice", 7 => "my"),
        11 => declare("i", 7),
        11 => declare("on", 9),
        11 => declare("now", 1),
        12 => declare("on", 9),
        12 => declare("next", 1),
    )
    loop = message(
        1 => "n",
        1 => "",
        1 => "x",
        2 => "y",
        4 => "Loop",
        5 => message(1 => "body", 6 => turn, 20 => 5),
    )
    main = message(
        1 => loop,
        11 => declare("n", 7),
        11 => declare("x", 1),
        12 => declare("y", 1),
    )
    path = tempname()
    write(path, message(7 => main, 8 => message(2 => 18), 8 => message(1 => "my", 2 => 1)))
    @test says(
        caught(() -> load_onnx(path)),
        ArgumentError,
        "at next",
        "register_op(\"my::Twice\"",
    )
    register_op("my::Twice", Twice)
    for _ in 1:2
        net, _ = load_onnx(path)
        @test Array(net(; n = [2], x = [3.0f0])) == [3, 9, 9, 81]
        @test Array(only(gradient(x -> sum(net(; n = [2], x)), NDArray([3.0f0])))) == [121]
        save_onnx(path, net)
        @test says(
            caught(() -> replace(net, "my::Twice" => -)),
            ArgumentError,
            "Loop",
            "inside it",
        )
    end
end

@testset "free lengths are not taken for each other" begin
    x, a = Variable(:x), reshape(Float32.(1:6), 2, 3)
    net = operator("reshape_like")(x .+ Variable(:y), permutedims(x, (2, 1)))
    path, unnamed = tempname(), (Symbol(""), Symbol(""))
    for (x, y) in (((:a, :b), (:c, :b)), ((:a, :b), (:c, :d)), (unnamed, unnamed))
        save_onnx(path, net; x, y)
        @test Array(first(load_onnx(path))(; x = a, y = a)) == reshape(2a, 3, 2)
    end
end

@testset "saving after a size that the data decides" begin
    chosen(nodes...) = first(load_onnx(model_file(
        (1 .=> nodes)...,
        1 => node("y = Neg z"),
        11 => declare("x", 1),
        12 => declare("y", 1),
    )))
    found = chosen(node("at = NonZero x"), node("row = Gather x at"), node("z = Abs row"))
    compressed = chosen(
        node("on = Cast x", "to" => 9),
        node("z = Compress x on", "axis" => 0),
    )
    distinct, path = chosen(node("z = Unique x")), tempname()
    centred(z) = (row = reshape(z, 1, :); row .- sum(row) .+ 2row[:, end:-1:1])
    for net in (found, compressed, distinct), sizes in ((;), (; x = (6,)))
        changed = replace(net, "Neg" => centred)
        save_onnx(path, changed; sizes...)
        saved, _ = load_onnx(path)
        for x in (Float32[0, 0, 5, 0, 0, 0], Float32[1, 0, -2, 7, 7, 3])
            @test Array(saved(; x)) == Array(changed(; x))
        end
    end
    @test only(values(infer_shape(found; x = (6,)).outputs)) == (nothing, 1)

    both = chosen(
        node("a = Unique x"),
        node("at = NonZero x"),
        node("b = Gather x at"),
        node("z = Add a b"),
    )
    cut = replace(both, "Add" => (a, b) -> operator("slice_like")(a, vec(b)))
    @test says(caught(() -> save_onnx(path, cut)), ArgumentError, "several lengths")
end

@testset "a saved file keeps its metadata and the order of its inputs" begin
    path = model_file(
        1 => node("y = Sub b a"),
        11 => declare("a", 1),
        11 => declare("b", 1),
        12 => declare("y", 1),
    )
    classes = message(14 => message(1 => "classes", 2 => "cat, dog"))
    write(path, [read(path); classes])
    save_onnx(path, 2 .* first(load_onnx(path)))
    a, b, note = (
        findfirst(part, read(path))
        for part in (declare("a", 1), declare("b", 1), classes)
    )
    @test note !== nothing && first(a) < first(b)
end

@testset "a file gets no node with two types of float" begin
    net, params = reloaded(layer() .+ Variable(:x))
    wide = replace(net, "Relu" => x -> Float64.(x))
    @test Array(wide(params; x = X)) == [2 -4; -5 6]
    @test says(
        caught(() -> save_onnx(tempname(), wide, params)),
        ArgumentError,
        "(Add)",
        "Float64 and Float32",
    )
    @test says(
        caught(() -> save_onnx(tempname(), net, (; w = ones(2, 2)))),
        ArgumentError,
        "(MatMul)",
        "one type",
    )
end

@testset "a file of another kind is named as that" begin
    path = tempname()
    for (content, words, readers) in (
            (
                "version https://git-lfs.github.com/spec/v1\n",
                "git lfs pull",
                (load_onnx, load_arrays, load_graph),
            ),
            ("\n<!DOCTYPE html>\n<html>", "web page", (load_onnx, load_arrays, load_graph)),
            ("\x1f\x8b\x08", "gzip", (load_onnx,)),
            ("PK\x03\x04", "zip archive", (load_onnx,)),
            ("{\"nodes\": []}", "load_graph", (load_onnx,)),
            ("\x08\0\0\0\0\0\0\0{\"a\": 1}", "load_arrays", (load_onnx,)),
            ("", "empty", (load_onnx,)),
        ), reader in readers
        write(path, content)
        @test says(caught(() -> reader(path)), ArgumentError, path, words)
    end
    @test says(caught(() -> load_onnx(tempdir())), ArgumentError, "a folder")
end

@testset "bad files under a cap on memory" begin
    @test passes(`$(joinpath(@__DIR__, "..", "children", "onnx.jl"))`)
end
