# Training steps of transformers. `peers/transformer_steps.py` has the same for PyTorch.

function encoder(p, x)
    q, k, v = (p[w] * x .+ p[w + 1] for w in (1, 3, 5))
    sequences(a) = reshape(a, 384, 128, :)
    mixed, _ = dot_product_attention(sequences(q), sequences(k), sequences(v); nheads = 6)
    x = layernorm(p[9], p[10], x .+ p[7] * reshape(mixed, 384, :) .+ p[8])
    return layernorm(p[15], p[16], x .+ p[13] * gelu.(p[11] * x .+ p[12]) .+ p[14])
end

function encoder_step()
    square, norm = [(384, 384), (384,)], [(384,), (384,)]
    sizes = [repeat(square, 4); norm; (1536, 384); (1536,); (384, 1536); (384,); norm]
    params = [noise(Float32, seed, dims, 0.1) for (seed, dims) in enumerate(sizes)]
    x, target = noise(Float32, 0, (384, 1024)), noise(Float32, 17, (384, 1024))
    function run()
        (grads,) = gradient(p -> sum(encoder(p, x) .* target), params)
        synchronize()
        return grads[1]
    end
    return 1, run
end

function minilm_step(prefix::AbstractString)
    (network, params), inputs = load_onnx("$prefix.onnx"), onnx_inputs(prefix, "8")
    labels, optimiser = NDArray(collect(1:8)), Adam(; lr = 1.0e-6)
    function run()
        (; val, grad) = withgradient(params) do p
            CrossEntropy()(network(p; inputs...)[:, 1, :], labels)
        end
        update!(optimiser, params, grad[1])
        synchronize()
        return val
    end
    return 1, run
end
