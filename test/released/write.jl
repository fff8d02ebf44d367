# Writes a release's files. Run it once, with the Julia package of that release:
#
#     path/to/release/deps/julia.sh test/released/write.jl test/released/VERSION
#
# The files of 0.1.0 come from commit 99670ba. They are never written again, and nor is `onnx/net.onnx`,
# which is this script's `net.onnx` as the first `save_onnx` wrote it.

include("contents.jl")
include("../support/interface.jl")

cd(mkpath(only(ARGS)))

for extension in ("params", "safetensors")
    save_arrays("arrays.$extension", plain_arrays())
    save_arrays("list.$extension", LIST)
    save_arrays("nested.$extension", nested(1))
    for (name, make) in pairs(OPTIMISERS)
        save_arrays("$name.$extension", train!(new_run(make, false), 2))
    end
end

for (name, make) in pairs(OPTIMISERS)
    save_arrays("$name-tied.params", train!(new_run(make, true), 2))
    save_arrays("$name-unused.params", new_run(make, false))
end

save_arrays(
    "sparse.params",
    Dict(storage => SparseNDArray(SPARSE; storage) for storage in (:csr, :row_sparse))
)

dense = operator("FullyConnected"; num_hidden = 2)(Variable(:data); name = :dense)
net = Affine(; by = 2.5, shift = (1, -1))(dense; name = :affine)
save_checkpoint("net", 1, net, Dict(:dense_weight => WEIGHT, :dense_bias => BIAS))

save_onnx(
    "net.onnx",
    net,
    Dict(:dense_weight => WEIGHT, :dense_bias => BIAS);
    data = (3, :batch),
)

open("names.txt", "w") do io
    for heading in ("Exported", "Not exported", "Rust"), name in promised(heading)
        println(io, heading, ": ", name)
    end
    foreach(
        name -> println(io, "Operator: ", name),
        sort!(vcat(NativeOps.builtin_names()...)),
    )
end
