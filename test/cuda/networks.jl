# A ResNet, a transformer and an LSTM train on the device, whether they are built in Julia or loaded.

using Random: Xoshiro
using Statistics: mean

const RNG = Xoshiro(1)

draw(dims::Int...) = NDArray(rand(RNG, Float32, dims) .- 0.5f0)

function resnet(p, x)
    normalised(y, g, b, average, variance) = batchnorm(g, b, y, average, variance)
    stem = normalised(conv(x, p.stem; pad = 1), p.g1, p.b1, p.mean1, p.var1)
    y = maxpool(relu.(stem), (3, 3); stride = 2, pad = 1)
    z = normalised(conv(y, p.inner; pad = 1), p.g2, p.b2, p.mean2, p.var2)
    return p.head * reshape(meanpool(relu.(y .+ z), (2, 2)), 2, :)
end

function transformer(p, tokens)
    x = gather(p.table, tokens) .+ p.positions
    q, k, v = map(w -> batched_mul(w, x), (p.q, p.k, p.v))
    y = layernorm(p.g, p.b, x + dot_product_attention(q, k, v; nheads = 2)[1])
    z = y + batched_mul(p.down, gelu.(batched_mul(p.up, y)))
    return p.head * dropdims(mean(z; dims = 2); dims = 2)
end

recurrent(p, x) = p.head * lstm(x, p.wi, p.wh, p.b)[2][1]

# MXNet's own layers for the same jobs, which end in its loss layer.
function mxnet_network(name::Symbol, data::Graph)
    dense(x, n) = operator("FullyConnected"; num_hidden = n, flatten = false)(x)
    features = if name === :resnet
        x = operator("Convolution"; kernel = (3, 3), num_filter = 2, pad = (1, 1))(data)
        y = operator("Activation"; act_type = "relu")(operator("BatchNorm")(x))
        pool = operator("Pooling"; global_pool = true, pool_type = "avg")
        operator("Flatten")(pool(x + y))
    elseif name === :transformer
        x = operator("Embedding"; input_dim = 6, output_dim = 4)(transpose(data))
        qkv, heads = dense(x, 12), 2
        scores = operator("_contrib_interleaved_matmul_selfatt_qk"; heads)(qkv)
        y = operator("_contrib_interleaved_matmul_selfatt_valatt"; heads)(
            qkv,
            softmax(scores),
        )
        z = operator("LeakyReLU"; act_type = "gelu")(operator("LayerNorm")(x + y))
        operator("SequenceLast")(z)
    else
        rnn = operator("RNN"; mode = "lstm", state_size = 2, num_layers = 1)
        steps = permutedims(data, (1, 3, 2))
        operator("SequenceLast")(rnn(
            steps,
            Variable(:rnn_weight),
            Variable(:h),
            Variable(:c),
        ))
    end
    return operator("SoftmaxOutput")(dense(features, 3), Variable(:label))
end

downloads() = ccall(dlsym(STAND_INS[1], :stand_in_downloads), Int, ())

# Two steps of `loss(params, batch...)` on each device. All that comes back from the GPU in a step is the
# verdict of each kernel that `checks` tokens or labels.
function test_training(loss, params, batch...; checks::Int)
    given, wanted = map((gpu(), cpu())) do target
        p, inputs = to_device((map(copy, params), map(NDArray, batch)), target)
        optimiser = Adam(; lr = 0.01, eps = 0.01)
        synchronize()
        before = isempty(STAND_INS) ? 0 : downloads()
        @test_logs for _ in 1:2
            _, (grads,) = withgradient(p -> loss(p, inputs...), p)
            update!(optimiser, p, grads)
            synchronize()
        end
        isempty(STAND_INS) || @test downloads() - before == 2checks * (target == gpu())
        # Outside a gradient a graph has another plan, which on the CPU fuses and packs.
        return map(Array, (p..., @test_logs loss(p, inputs...)))
    end
    @test wanted[1:end - 1] != map(Array, values(params))
    @test all(map((a, b) -> isapprox(a, b; atol = 1.0e-5), given, wanted))
end

const NETWORKS = (
    (
        resnet,
        (;
            stem = draw(3, 3, 1, 2),
            inner = draw(3, 3, 2, 2),
            head = draw(3, 2),
            (name => draw(2) for name in (:g1, :b1, :mean1, :g2, :b2, :mean2))...,
            var1 = NativeOps.ones(2),
            var2 = NativeOps.ones(2),
        ),
        Array(draw(4, 4, 1, 2)),
    ),
    (
        transformer,
        (;
            table = draw(4, 6),
            positions = draw(4, 3),
            g = draw(4),
            b = draw(4),
            head = draw(3, 4),
            (name => draw(4, 4) for name in (:q, :k, :v, :up, :down))...,
        ),
        [1 5; 3 3; 5 2],
    ),
    (
        recurrent,
        (wi = draw(8, 4), wh = draw(8, 2), b = draw(8), head = draw(3, 2)),
        Array(draw(4, 3, 2)),
    ),
)

@testset "$network trains on the device" for (network, params, data) in NETWORKS
    folder, classes = mktempdir(), [3, 1]
    onehot = (1:3) .== classes'
    # An embedding checks its tokens, unless it is MXNet's, which clips them.
    checks = network === transformer ? 1 : 0

    @testset "built in Julia" begin
        loss(p, data, y) = logitcrossentropy(network(p, data), y)
        test_training(loss, params, data, onehot; checks)
    end

    @testset "from ONNX" begin
        variables = (; (name => Variable(name) for name in keys(params))...)
        path, free = joinpath(folder, "net.onnx"), (size(data)[1:end - 1]..., :batch)
        graph = network(variables, Variable(:data))
        save_onnx(path, graph, params; data = eltype(data) => free)
        net, loaded = load_onnx(path)
        loss(p, data, y) = logitcrossentropy(net(p; data), y)
        test_training(loss, NamedTuple(loaded), data, onehot; checks)
    end

    @testset "from MXNet" begin
        graph, prefix = mxnet_network(nameof(network), Variable(:data)),
            joinpath(folder, "net")
        values = init_params(graph; data = size(data), label = (2,))
        save_checkpoint(prefix, 0, graph, values)
        net, loaded = load_checkpoint(prefix, 0)
        loss(p, data, label) = sum(abs2, net(p; data, label))
        test_training(
            loss,
            NamedTuple(loaded),
            Float32.(data),
            Float32.(classes .- 1);
            checks = 1,
        )
    end
end
