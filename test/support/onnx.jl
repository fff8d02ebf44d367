# Cases for test/peers/onnx_runtime.py to judge.

const FOLDER = mktempdir()

file(name, ending) = joinpath(FOLDER, "$name.$ending")
runtime(arguments...) = readlines(
    `$(ENV["ONNX_PYTHON"]) $(@__DIR__)/../peers/onnx_runtime.py $arguments`,
)
outputs(net, values) = (ys = net(values); ys isa Tuple ? collect(Any, ys) : Any[ys])

# Writes our results for `inputs`, and the model as we save it.
function submit(name, net, params, inputs; sizes...)
    save_arrays(file(name, "inputs.safetensors"), inputs)
    mv(file(name, "inputs.safetensors"), file(name, "inputs"); force = true)
    save_arrays(file(name, "safetensors"), outputs(net, merge(params, inputs)))
    save_onnx(file(name, "saved"), net, params; sizes...)
end
