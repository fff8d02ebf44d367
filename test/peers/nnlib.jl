# The layers that have NNlib's names, against PyTorch's, and as ONNX Runtime runs their saved graphs.

using NativeOps, Test

include("../support/nnlib.jl")

folder = mktempdir()
for case in CASES
    path, xs = joinpath(folder, case.name), draw(case, Float32)
    save_arrays("$path.safetensors", Dict(variables(case) .=> NDArray.(xs)))
    mv("$path.safetensors", "$path.inputs")
    ys = listed(case.ours(map(NDArray, xs)...))
    save_arrays("$path.safetensors", Dict(Symbol(i - 1) => y for (i, y) in enumerate(ys)))
    export_case("$path.saved", case, xs)
end

@testset "layers against $peer" for (peer, command) in [
        "PyTorch" => `$(ENV["TORCH_PYTHON"]) $(@__DIR__)/nnlib.py $folder`,
        "ONNX Runtime" => `$(ENV["ONNX_PYTHON"]) $(@__DIR__)/onnx_runtime.py judge $folder`,
    ]
    @test readlines(command) == []
end
