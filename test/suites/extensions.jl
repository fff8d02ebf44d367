include("../libraries/build.jl")
include("../support/children.jl")
include("../support/errors.jl")
include("../support/manual.jl")

const MOCK = build_mock()
const LAYERS = build_layers()

# The exception that `f()` throws, whose message must name the library and say `text`.
function refusal(f, path::String, text::String)
    e = caught(f)
    @test says(e, Exception, path, text)
    return e
end

vector(values...) = NDArray(Float32[values...])

struct Triple <: NativeOp end
NativeOps.forward(::Triple, (x,), (y,)) = map!(v -> 3v, y, x)

@testset "bad libraries" begin
    text = joinpath(dirname(MOCK), "text.so")
    write(text, "no library")
    for (path, message) in [
            joinpath(dirname(MOCK), "missing.so") => "No such file",
            text => "cannot be loaded as a shared library",
            build_mock("-DINCOMPLETE") => "no entry point _opCallFree",
            build_mock("-DVERSION=12") => "version 12 of the extension interface",
            build_mock("-DINVALID") => "twice has no inferShape",
        ]
        @test refusal(() -> load_library(path), path, message) isa ArgumentError
    end
    refusal(() -> load_library(MOCK; mxnet_version = v"1.8"), MOCK, "it needs MXNet 1.9")
    @test_throws "no operator named" operator("accumulate")
end

@testset "the Rust example" begin
    load_library(LAYERS) do lib
        @test repr("text/plain", lib) ==
            "Library $LAYERS (interface version 11)\n  operators: linear, swish"
        x, w = Float32[1 2; -3 4; 0.5 0], Float32[1 0; 2 1; 0 -1]
        @test Array(operator(lib, "swish"; beta = 2)(x)) ≈ x ./ (1 .+ exp.(-2x))
        @test Array(operator("linear"; units = 2)(x, w)) == w' * x
        @test check_gradient(operator("swish"; beta = 2), x)
        @test check_gradient(operator("linear"; units = 2), x, w)
        refusal(() -> operator("linear"), LAYERS, "attribute units is required")
        refusal(
            () -> wait(operator("swish")(Float64.(x))),
            LAYERS,
            "needs F32 elements, not F64",
        )

        net = operator("linear"; units = 2)(Variable(:data); name = :layer)
        @test infer_shape(net; data = (3, 7)).arguments[:layer_data1] == (3, 2)
        prefix = tempname()
        save_checkpoint(prefix, 0, net, Dict(:layer_data1 => NDArray(w)))
        g, params = load_checkpoint(prefix, 0)
        close(lib)
        @test Array(g(params; data = x)) == w' * x
        @test_throws "unknown operators: linear" load_checkpoint(prefix, 0)
    end
end

@testset "operators" begin
    load_library(MOCK) do lib
        x, total = vector(3, 4), vector(10, 20)
        add, accumulate = operator(lib, "add"), operator(lib, "accumulate")
        @test Array(pullback(x -> add(add(x, x), x), x)[2]()[1]) == [3, 3]
        @test Array(pullback(operator(lib, "remember"), x)[2]()[1]) == [3, 3]
        @test Array(accumulate(total, x)) == Array(total) == [13, 24]
        net = accumulate(Variable(:total), Variable(:x))
        @test list_auxiliary_states(net) == [:total]
        @test Array(net(; total, x)) == Array(total) == [16, 28]
        @test Array(FunctionOp(a -> Array(add(a, a)))(x)) == [6, 8]

        # A quick operator's later calls run on the caller's task, here one with a small stack.
        deep = operator(lib, "add"; fault = "stack")
        on_task() = Array.([(wait(add(x, x)); deep(x, x)) for _ in 1:5])
        @test fetch(schedule(Task(on_task, 4 << 20))) == fill([6, 8], 5)

        state = NativeOps.random_state()
        draws() = (
            Array(operator(lib, "probe")(vector(0, 0, 0, 0)))[4],
            Array(NativeOps.rand(2)),
        )
        drawn = draws()
        @test NativeOps.random_state() != state && draws()[1] != drawn[1]
        NativeOps.seed!(state)
        @test draws() == drawn

        for (fault, text) in ["fail" => "failed on request", "throw" => "thrown on request"]
            y = operator(lib, "add"; fault)(x, x)
            e = refusal(() -> wait(y), MOCK, text)
            @test e isa OperatorError && String(e.op) == "add" && e.phase == :forward
        end
        @test refusal(() -> add(x, vector(1)), MOCK, "shape (2,)") isa DimensionMismatch
        @test refusal(() -> add([true], [true]), MOCK, "cannot take Bool") isa ArgumentError
        refusal(() -> add([1.0], [1.0]), MOCK, "it takes only Float32")
        refusal(() -> operator(lib, "subtract"), MOCK, "it has accumulate, add")
    end
end

@testset "optimize_for" begin
    load_library(MOCK) do lib
        a = Variable(:a)
        s = operator("elemwise_add")(a, a)
        net, params = operator("elemwise_add")(s, Triple()(s)), Dict(:a => vector(1, 2))
        g, same = optimize_for(net, params, lib, "labelled"; labels = "xxxx")
        operators = [node.op for node in NativeOps.graph_nodes(g)]
        @test operators == [nothing, "sum_subgraph", "Triple", "sum_subgraph"]
        @test Array(g(same)) == [8, 16]

        g, negated = optimize_for(net, params, lib, "replace")
        @test Array(g(negated)) == [-8, 16] && Array(params[:a]) == [1, 2]
        @test isempty(optimize_for(net, Dict(:a => (2,)), lib, "replace")[2])
        @test list_arguments(optimize_for(net, (;), lib, "replace")[1]) == [:a]

        refusal(
            () -> optimize_for(net, params, lib, "fuse"),
            MOCK,
            "labelled; its passes: replace",
        )
        refusal(
            () -> optimize_for(net, params, lib, "replace"; graph = "{}"),
            MOCK,
            "\"nodes\" is missing",
        )
        refusal(
            () -> optimize_for(net, params, lib, "replace"; fault = "throw"),
            MOCK,
            "threw",
        )
    end
end

@testset "the manual" begin
    x = Float32[-1, 0, 1]
    swish(x) = x / (1 + exp(-2x))
    script = run_blocks(docstring(:load_library); fence = "jl", folder = dirname(LAYERS))
    @test Array(result(script, :y)) ≈ swish.(x)

    # The mock's pass negates the first element of each parameter.
    folder, fusing = dirname(LAYERS), build_mock("-DPASS=\"fuse\"")
    cp(fusing, joinpath(folder, "libpasses.so"))
    net, params = Variable(:data) .* Variable(:w), Dict(:w => vector(2))
    save_checkpoint(joinpath(folder, "model"), 10, net, params)
    script = new_script(; image = ones(Float32, 224, 224, 3, 1))
    run_blocks(page("docs/extensions.md"), script; fence = "jl", folder)
    @test Array(result(script, :y)) ≈ swish.(x)
    @test Array(result(script, :scores)) == fill(-2, 224, 224, 3, 1)
    load_library(fusing) do lib
        script = run_blocks(
            docstring(:optimize_for),
            new_script(; net, params, lib);
            fence = "jl",
        )
        @test Array(result(script, :fast_params)[:w]) == [-2]
    end

    guide, crate = page("docs/writing-extensions.md"), mktempdir()
    manifest = replace(only(blocks(guide, "toml")), "PACKAGE" => pkgdir(NativeOps))
    write(joinpath(crate, "Cargo.toml"), manifest)
    write(joinpath(mkpath(joinpath(crate, "src")), "lib.rs"), only(blocks(guide, "rust")))
    run(Cmd(`cargo build --release --quiet --offline --target-dir target`; dir = crate))
    lib = result(run_blocks(guide; fence = "jl", folder = crate), :lib)
    @test Array(operator(lib, "scale"; by = 3)(x)) == 3x
    close(lib)
end

@testset "lifetime" begin
    x, tenfold = vector(1), build_mock("-DSCALE=10")
    first, second = load_library(MOCK), load_library(tenfold)
    queued = [operator(lib, "add"; sleep = 20)(x, x) for lib in (first, second)]
    refusal(() -> operator("add"), tenfold, "both $MOCK and")
    close(first)
    @test Array(operator("add")(x, x)) == [20]
    close(second)
    @test Array.(queued) == [[2], [20]]
    @test !isopen(first) && repr(first) == "Library(\"$MOCK\", closed)"
    refusal(() -> operator(first, "add"), MOCK, "closed")
    @test_throws "no operator named" operator("add")
    @test load_library(lib -> Array(operator(lib, "add")(x, x)), MOCK) == [2]
end

@testset "exit with an open library, a live state and queued work" begin
    script = """
        using NativeOps
        lib, x = load_library(ARGS[1]), NDArray(Float32[1])
        back = pullback(operator(lib, "remember"), x)[2]
        y = operator(lib, "add"; sleep = 200)(x, x)
        exit(parse(Int, ARGS[2]))
        """
    runs = [
        start_julia(`--compile=min -e $script $MOCK $code`; env = ("JULIA_DEBUG" => debug,))
        for (code, debug) in [(0, ""), (3, "NativeOps")]
    ]
    ends = [finish_julia(process, log) for (process, log) in runs]
    @test ends[1][1] == 0 && !occursin(r"NativeOps|still open", ends[1][2])
    @test ends[2][1] == 3 &&
        occursin("still open at exit", ends[2][2]) &&
        occursin(MOCK, ends[2][2])
end
