# What the engine assumes of the process that it runs in.

include("../support/children.jl")
include("../support/threads.jl")

@testset "pinned threads and forks" begin
    wait(NativeOps.ones(1))
    script = joinpath(@__DIR__, "..", "children", "process.jl")
    env = ("JULIA_EXCLUSIVE" => "1", "NATIVEOPS_ENGINE" => "")
    @test passes(
        `$script $(cores("/proc/self")) $(length(workers()))`;
        threads = VERSION < v"1.12" ? "1" : "1,0",
        env,
    )
end
