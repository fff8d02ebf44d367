# Models from the Hugging Face Hub against ONNX Runtime, and the example that fine-tunes one.

using NativeOps, Test

include("../support/manual.jl")
include("../support/onnx.jl")
include("../../examples/support/hub.jl")
include("../../examples/support/wordpiece.jl")

const MINILM = "Xenova/all-MiniLM-L6-v2"

@testset "MiniLM" begin
    cp(hub_file(MINILM, "onnx/model.onnx"), file("minilm", "onnx"))
    inputs = WordPiece(hub_file(MINILM, "vocab.txt"))([
        "Hello, wörld!",
        "Unaffable tokenisers split words.",
        "Hi",
    ])
    @test inputs.input_ids[1:6, 1] == [101, 7592, 1010, 2088, 999, 102]
    net, params = load_onnx(file("minilm", "onnx"))
    @test list_outputs(net) == [:last_hidden_state] && length(params) == 101
    submit("minilm", net, params, Dict(pairs(inputs)))
    changed = replace(net, "Erf" => x -> tanh.(1.2f0 .* x))
    submit("changed", changed, params, Dict(pairs(inputs)))

    folder = mktempdir()
    symlink(file("minilm", "onnx"), joinpath(folder, "model.onnx"))
    script = new_script(; ids = inputs.input_ids, mask = inputs.attention_mask)
    run_blocks(page("docs/onnx.md"), script; fence = "jl", folder)
    # The example checks its own results, and saves a model that has MXNet's operators after ONNX's.
    Base.include(new_script(), joinpath(pkgdir(NativeOps), "examples", "minilm.jl"))
    tuned = joinpath(pkgdir(NativeOps), ".local", "models", "minilm-teams.onnx")
    submit("tuned", load_onnx(tuned)..., Dict(pairs(inputs)))
end

@testset "a voice of Piper, whose sizes depend on the data" begin
    cp(
        hub_file(
            "rhasspy/piper-voices",
            "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        ),
        file("piper", "onnx"),
    )
    phonemes = [1 0 20 0 59 0 24 0 120 0 27 0 100 0 2]
    # The first and the last scale are those of its noise.
    inputs = Dict(
        :input => permutedims(phonemes),
        :input_lengths => [15],
        :scales => Float32[0, 1, 0],
    )
    net, params = load_onnx(file("piper", "onnx"))
    submit("piper", net, params, inputs)
    submit("softer", replace(net, "Tanh" => x -> tanh.(x ./ 2)), params, inputs)
    @test length(only(values(load_arrays(file("piper", "safetensors"))))) > 1000
end

@testset "ONNX Runtime agrees" begin
    @test runtime("judge", FOLDER) == []
end
