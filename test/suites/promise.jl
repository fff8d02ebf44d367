# Never hang, never lose an error, never touch freed memory. The cases run in child processes.

include("../support/children.jl")

child(name) = joinpath(@__DIR__, "..", "children", name)

settings(workers, engine = "") = (
    "NATIVEOPS_NUM_THREADS" => "$workers",
    "NATIVEOPS_ENGINE" => engine,
)

# The two Julia versions of CI share the combinations between them.
const COMBINATIONS = VERSION < v"1.11" ?
    [(1, 4, ""), (4, 1, ""), (4, 1, "naive")] :
    [(1, 1, ""), (4, 4, ""), (1, 4, "naive")]

@testset "$workers workers, -t$threads $engine" for (
        workers,
        threads,
        engine,
    ) in COMBINATIONS
    @test passes(`$(child("promise.jl"))`; threads, env = settings(workers, engine))
end

@testset "stress with $workers workers" for (workers, threads) in [(2, 4), (8, 1)]
    @test passes(
        `$(joinpath(@__DIR__, "..", "stress.jl")) 2`;
        threads,
        env = settings(workers),
    )
end

@testset "task stacks run out" begin
    @test passes(`$(child("stacks.jl"))`)
end

@testset "memory" begin
    @test passes(`$(child("memory.jl"))`)
end

@testset "exit" begin
    cases = [
        ("in-flight", 1, 0, r"^(?=.*the last callback ran)(?=.*nobody reads this)"s),
        ("code", 4, 3, r"^$"),
        ("late-hook", 1, 3, r"late: 2000"),
        ("inside", 4, 4, r"^$"),
        ("waiting", 1, 0, r"without waiting any longer for Callback"),
        ("forgotten", 1, 0, r"ended without reporting a result"),
        ("spinning", 1, 0, r"holding up the exit"),
    ]
    children = [
        start_julia(`$(child("exit.jl")) $how`; threads)
        for (how, threads) in cases
    ]
    @testset "$how" for ((how, _, expected, pattern), started) in zip(cases, children)
        code, output = finish_julia(started...)
        @test code == expected
        @test occursin(pattern, output)
    end
end

@testset "bad settings" begin
    code, output = run_julia(`-e "using NativeOps"`; env = settings("many"))
    @test code == 1 && occursin("NATIVEOPS_NUM_THREADS is \"many\"", output)
end

@testset "precompiling a package that calls operators and keeps an array" begin
    mktempdir() do folder
        write(
            joinpath(folder, "Baked.jl"),
            """
            module Baked
            using NativeOps
            const x = NDArray([1.0])
            const y = Array(FunctionOp(x -> (sleep(0.1); Array(NDArray(ones(300, 300)) * ones(300))[1:1]))(x))
            const clip = operator("clip"; a_min = 0, a_max = 1)
            const failure = try wait(sqrt.(-x)) catch e e end
            is_local() = NativeOps.is_local(failure)
            @assert is_local()
            end
            """,
        )
        script = """
        pushfirst!(DEPOT_PATH, $(repr(folder)))
        push!(LOAD_PATH, $(repr(folder)))
        using Baked, Test
        @test Baked.y == [300] && Array(Baked.clip([2.0])) == [1]
        @test_throws "made in another process" Array(Baked.x)
        @test !Baked.is_local()
        """
        @test passes(`-e $script`)
    end
end
