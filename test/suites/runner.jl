# Sharing the suites among processes loses none of them, and no failure.

include("../support/children.jl")
include("../support/runner.jl")

@testset "each suite is in one share" begin
    names = first.(splitext.(readdir(SUITES)))
    @test keys(SECONDS) ⊆ names
    for count in (1, 2, 3, 100)
        lists = shares(names, count)
        @test sort!(reduce(vcat, lists)) == sort(names)
        @test length(lists) == min(count, length(names)) && !any(isempty, lists)
    end
end

# The exit code and the summary's rows for these suites, with one space between the columns.
function summary_of(; suites...)
    folder = mktempdir()
    for (name, code) in suites
        write(joinpath(folder, "$name.jl"), code)
    end
    paths = [joinpath(folder, string(name)) for name in keys(suites)]
    code, output = run_julia(`$(joinpath(dirname(SUITES), "runtests.jl")) --jobs=2 $paths`)
    return code, replace(output, folder * "/" => "", r" +" => " ", r"\e\[\d+m" => "")
end

@testset "the results come together" begin
    code, output = summary_of(; a = "@test true; @test_skip 1", b = "@test true")
    @test code == 0 && occursin("NativeOps | 4 1 5 ", output)

    code, output = summary_of(;
        fails = "@test 1 == 2",
        leaves = "exit(0)",
        throws = "error()",
        unreached = "@test true",
        crashes = "atexit(() -> ccall(:_exit, Cvoid, (Cint,), 3))",
    )
    @test code == 1 && occursin("1 passed, 2 failed, 3 errored", output)
    @test occursin("1 == 2", output) && occursin("the process for unreached ended", output)
end
