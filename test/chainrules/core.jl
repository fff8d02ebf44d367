# Both directions, with ChainRulesCore alone.

using ChainRulesCore
using ChainRulesCore: NotImplemented
using LinearAlgebra
using SparseArrays: sparse

include("calls.jl")
include("functions.jl")

@testset "the extension" begin
    extension = Base.get_extension(NativeOps, :NativeOpsChainRulesCoreExt)
    @test detect_ambiguities(extension) == []
    @test run_blocks(section("With the rules alone"); fence = "jl") isa Module
    @test run_blocks(section("A function that has a rule"); fence = "jl") isa Module
end
