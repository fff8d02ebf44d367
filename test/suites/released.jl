# What a release wrote still opens, and what it named is still there.

include("../released/contents.jl")
include("../support/interface.jl")

released(name::String) = joinpath(@__DIR__, "..", "released", "0.1.0", name)
weights(run) = [Array(run.params.a); Array(run.params.b)]

@testset "$extension" for extension in ("params", "safetensors")
    arrays, expected = load_arrays(released("arrays.$extension")), plain_arrays()
    @test keys(arrays) == keys(expected)
    for (name, values) in expected
        @test isequal(Array(arrays[name]), values) &&
            eltype(arrays[name]) === eltype(values)
    end
    @test Array.(load_arrays(released("list.$extension"))) == LIST

    path = released("nested.$extension")
    @test sort!(string.(keys(load_arrays(path)))) ==
        ["epoch", "layers[1].w", "layers[2][7][1]", "layers[2][7][2]", "named.a.b"]
    @test load_arrays(path, nested(0)) == nested(1)

    @testset "$name resumes" for (name, make) in pairs(OPTIMISERS)
        run = load_arrays(released("$name.$extension"), new_run(make, false))
        @test weights(train!(run, 3)) ≈ weights(train!(new_run(make, false), 5))
    end
end

@testset "sparse arrays" begin
    for (kind, x) in load_arrays(released("sparse.params"))
        @test NativeOps.storage(x) === kind && Array(x) == SPARSE
    end
end

@testset "$name before its first step" for (name, make) in pairs(OPTIMISERS)
    run = load_arrays(released("$name-unused.params"), new_run(make, false))
    @test weights(train!(run, 2)) == weights(train!(new_run(make, false), 2))
end

@testset "state under both names of a tied array" begin
    resumed(name) = load_arrays(
        released("$name-tied.params"),
        new_run(OPTIMISERS[name], true),
    )
    @test weights(train!(resumed(:sgd), 3)) ≈
        weights(train!(new_run(OPTIMISERS.sgd, true), 5))

    run = resumed(:adam)
    state(key) = Array(run.optimiser.state[Symbol("adam.$key")])
    w = Array(run.params.a)
    mean = 0.9 .* (state("mean:a") .+ state("mean:b")) .+ 0.1 .* (6 .* w .- 1)
    train!(run, 1)
    @test run.params.a === run.params.b && length(run.optimiser.state) == 3
    @test state("mean:a") ≈ mean && state("steps:a")[] == 3
end

@testset "a checkpoint with a Custom node" begin
    net, params = load_checkpoint(released("net"), 1)
    data = Float32[1 0; 2 1; 3 -1]
    @test Array(net(params; data)) == 2.5 .* (WEIGHT' * data .+ BIAS) .+ (1, -1)
end

@testset "an ONNX model with a Julia operator" begin
    net, params = load_onnx(released("../onnx/net.onnx"))
    data = Float32[1 0; 2 1; 3 -1]
    @test list_outputs(net) == [:affine_output] &&
        keys(params) == Set([:dense_weight, :dense_bias])
    @test Array(net(params; data)) == 2.5 .* (WEIGHT' * data .+ BIAS) .+ (1, -1)
end

# The suite `interface` compares today's lists with the code.
@testset "names" begin
    today = Dict(
        heading => promised(heading)
        for heading in ("Exported", "Not exported", "Rust")
    )
    append!(today["Not exported"], today["Exported"])
    today["Operator"] = Symbol.(vcat(NativeOps.builtin_names()...))
    listed = split.(readlines(released("names.txt")), ": ")
    @test Set(first.(listed)) == keys(today)
    @test [name for (kind, name) in listed if !(Symbol(name) in today[kind])] == []
end
