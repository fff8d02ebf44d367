# Every family of Gluon's model zoo against MXNet. The exports are kept until zoo.py changes.

using NativeOps, Test

include("../support/exports.jl")
include("../support/manual.jl")

const FOLDER = exported(ENV["MXNET_PYTHON"], joinpath(@__DIR__, "zoo.py"))

@testset "Gluon's model zoo" begin
    names = chopsuffix.(filter(endswith(".nd"), readdir(FOLDER)), ".nd")
    @test length(names) == 9
    @testset "$name" for name in names
        net, params = load_checkpoint(joinpath(FOLDER, name), 0)
        sample = load_arrays(joinpath(FOLDER, "$name.nd"))
        expected = Array(sample[:output])
        scale = maximum(abs, expected)
        # A network that had forgotten its input would hide the faults of its early layers.
        @test maximum(abs, expected[:, 1] - expected[:, 2]) > 0.02scale
        @test maximum(abs, Array(net(params; data = sample[:data])) - expected) <
            1.0e-4scale
    end
end

@testset "the manual's first lines" begin
    sample = load_arrays(joinpath(FOLDER, "resnet18_v1.nd"))
    script = new_script(; images = sample[:data])
    run_blocks(page("docs/mxnet.md"), script; fence = "jl", folder = FOLDER)
    @test Array(result(script, :scores)) ≈ Array(sample[:output]) rtol = 1.0e-4
end
