# Everyday calls, each with the sizes of its arguments. `peers/sweep.py` has the same for PyTorch.
# A size `n => count` stands for that many indices from 1 to `n`.

using LinearAlgebra, Statistics

mish(v) = v * tanh(log1p(exp(v)))

# The gradient of the sum of `f(x, others...)`, weighted by the last argument, by `x`.
by_first(f) = (x, rest...) -> gradient(
    x -> sum(f(x, rest[1:(end - 1)]...) .* rest[end]),
    x,
)[1]

normalised(x, scale, shift) = layernorm(scale, shift, x)

exact_gelu(x) = operator("LeakyReLU"; act_type = "gelu")(x)

batch_normalised(x, scale, shift) = batchnorm(scale, shift, x, zero(scale), zero(scale))

padded(x) = operator("Pad"; mode = "reflect", pad_width = (0, 0, 0, 0, 1, 1, 1, 1))(x)

function recurrent_steps(h, w, u, x)
    for _ in 1:20
        h = tanh.(w * h .+ u * x)
    end
    return h
end

const SQUARE, CUBE, TOKENS = (1024, 1024), (128, 128, 64), (384, 1024)

const IMAGES, SMALL_IMAGES = (32, 32, 64, 16), (16, 16, 64, 16)

const SWEEP = [
    "own-activation" => ([SQUARE], x -> gradient(x -> sum(mish, x), x)[1]),
    "thin-product" => ([(768, 3072), (768, 8)], (w, x) -> w' * x),
    "product-small" => ([(64, 64), (64, 64)], *),
    "product-thin" => ([(3072, 768), (768, 8)], *),
    "product-vector" => ([SQUARE, (1024,)], *),
    "product-row" => ([SQUARE, (1024,)], (w, x) -> w' * x),
    "product-outer" => ([(1024, 8), (1024, 8)], (a, b) -> a * b'),
    "product-deep" => ([(32, 16384), (32, 16384)], (a, b) -> a * b'),
    "product-tokens" => ([(1536, 384), TOKENS], *),
    "product-batched" => ([(128, 64, 48), (64, 128, 48)], batched_mul),
    "transpose" => ([SQUARE], permutedims),
    "permute-213" => ([CUBE], x -> permutedims(x, (2, 1, 3))),
    "permute-132" => ([CUBE], x -> permutedims(x, (1, 3, 2))),
    "permute-321" => ([CUBE], x -> permutedims(x, (3, 2, 1))),
    "permute-pixels" => ([(3, 224, 224, 8)], x -> permutedims(x, (2, 3, 1, 4))),
    "sum" => ([CUBE], x -> sum(abs, x; dims = (1, 2, 3))),
    ("sum-$d" => ([CUBE], x -> sum(x; dims = d)) for d in 1:3)...,
    ("maximum-$d" => ([CUBE], x -> maximum(x; dims = d)) for d in 1:3)...,
    ("cumsum-$d" => ([SQUARE], x -> cumsum(x; dims = d)) for d in 1:2)...,
    ("softmax-$d" => ([SQUARE], x -> softmax(x; dims = d)) for d in 1:2)...,
    "sum-short" => ([(3, 262144)], x -> sum(x; dims = 1)),
    "concatenate" => ([TOKENS, TOKENS], vcat),
    "stack" => ([SQUARE, SQUARE], (a, b) -> stack([a, b])),
    "circshift" => ([CUBE], x -> circshift(x, (3, 3))),
    "bias" => ([SQUARE, (1024,)], (x, b) -> x .+ b'),
    "bias-in-place" => ([SQUARE, (1024,), SQUARE], (x, b, y) -> y .= x .+ b'),
    "repeat" => ([(256, 256)], x -> repeat(x, 4, 4)),
    "clamp" => ([SQUARE], x -> clamp.(x, 0, 0.5f0)),
    "variance" => ([SQUARE], x -> var(x; dims = 1)),
    "tanh-float64" => ([SQUARE], x -> tanh.(Float64.(x))),
    "sine" => ([SQUARE], x -> sin.(x)),
    "power" => ([SQUARE], x -> abs.(x).^1.5f0),
    "elu" => ([SQUARE], x -> ifelse.(x .> 0, x, expm1.(x))),
    "gelu" => ([SQUARE], exact_gelu),
    "gelu-gradient" => ([SQUARE, SQUARE], by_first(exact_gelu)),
    "layernorm" => ([TOKENS, (384,), (384,)], normalised),
    "layernorm-gradient" => ([TOKENS, (384,), (384,), TOKENS], by_first(normalised)),
    "groupnorm" => ([(32, 32, 64, 16), (64,), (64,)], (x, g, b) -> groupnorm(g, b, x, 8)),
    "lookup" => ([(384, 8192), 8192 => 1024], (table, ids) -> table[:, ids]),
    "lookup-gradient" => (
        [(384, 8192), 8192 => 1024, TOKENS],
        by_first((t, ids) -> t[:, ids]),
    ),
    "lookup-elements" => ([(65536,), 65536 => 65536], getindex),
    "assign-columns" => (
        [SQUARE, 1024 => 256, (1024, 256)],
        (x, ids, columns) -> setindex!(x, columns, :, ids),
    ),
    "topk" => ([SQUARE], x -> topk(x, 5)[1]),
    "sort" => ([SQUARE], x -> sort(x; dims = 1)),
    "sort-vector" => ([(262144,)], sort),
    "cumprod" => ([SQUARE], x -> cumprod(x; dims = 1)),
    "kron" => ([(32, 32), (32, 32)], kron),
    "difference" => ([SQUARE], x -> diff(x; dims = 1)),
    "reverse" => ([SQUARE], x -> reverse(x; dims = 1)),
    "triangle" => ([SQUARE], triu),
    "logsumexp" => ([SQUARE], x -> NativeOps.logsumexp(x; dims = 1)),
    "softmax-gradient" => ([SQUARE, SQUARE], by_first(softmax)),
    "crossentropy-gradient" => (
        [SQUARE, SQUARE],
        (x, y) -> gradient(x -> logitcrossentropy(x, y), x)[1],
    ),
    "scatter" => (
        [(64, 16384), 1024 => 16384],
        (x, ids) -> NativeOps.scatter(+, x, ids; dstsize = (64, 1024)),
    ),
    "scatter-max" => (
        [(64, 16384), 1024 => 16384],
        (x, ids) -> NativeOps.scatter(max, x, ids; dstsize = (64, 1024)),
    ),
    "pad" => ([IMAGES], padded),
    "pad-gradient" => ([IMAGES, (34, 34, 64, 16)], by_first(padded)),
    "nearest" => ([SMALL_IMAGES], x -> upsample_nearest(x, (2, 2))),
    "nearest-gradient" => (
        [SMALL_IMAGES, IMAGES],
        by_first(x -> upsample_nearest(x, (2, 2))),
    ),
    "bilinear" => ([SMALL_IMAGES], x -> upsample_bilinear(x, (2, 2))),
    "bilinear-gradient" => (
        [SMALL_IMAGES, IMAGES],
        by_first(x -> upsample_bilinear(x, (2, 2))),
    ),
    "maxpool" => ([IMAGES], x -> maxpool(x, (3, 3); stride = 2, pad = 1)),
    "maxpool-gradient" => (
        [IMAGES, SMALL_IMAGES],
        by_first(x -> maxpool(x, (3, 3); stride = 2, pad = 1)),
    ),
    "meanpool" => ([IMAGES], x -> meanpool(x, (2, 2))),
    "meanpool-gradient" => ([IMAGES, SMALL_IMAGES], by_first(x -> meanpool(x, (2, 2)))),
    "batchnorm-gradient" => ([IMAGES, (64,), (64,), IMAGES], by_first(batch_normalised)),
    "batchnorm-features" => (
        [SQUARE, (1024,), (1024,), SQUARE],
        by_first(batch_normalised),
    ),
    "groupnorm-gradient" => (
        [IMAGES, (64,), (64,), IMAGES],
        by_first((x, g, b) -> groupnorm(g, b, x, 8)),
    ),
    "conv-transpose" => (
        [SMALL_IMAGES, (4, 4, 32, 64)],
        (x, w) -> conv_transpose(x, w; stride = 2, pad = 1),
    ),
    "conv-signal" => ([(1024, 64, 8), (5, 64, 64)], (x, w) -> conv(x, w; pad = 2)),
    "conv-volume" => (
        [(16, 16, 16, 16, 4), (3, 3, 3, 16, 16)],
        (x, w) -> conv(x, w; pad = 1),
    ),
    "attention" => (
        [(384, 128, 8), (384, 128, 8), (384, 128, 8)],
        (q, k, v) -> dot_product_attention(q, k, v; nheads = 6)[1],
    ),
    "lstm" => ([(128, 50, 32), (512, 128), (512, 128)], (x, w, u) -> lstm(x, w, u)[1]),
    "lstm-gradient" => (
        [(128, 50, 32), (512, 128), (512, 128), (128, 50, 32)],
        by_first((x, w, u) -> lstm(x, w, u)[1]),
    ),
    "onecold" => ([(10, 65536)], x -> NDArray{Float32}(onecold(x))),
    "half" => ([SQUARE], x -> NDArray{Float32}(NDArray{Float16}(x))),
    "lrn" => ([IMAGES], operator("LRN"; nsize = 5)),
    "prelu-gradient" => (
        [IMAGES, (64,), IMAGES],
        by_first(operator("LeakyReLU"; act_type = "prelu")),
    ),
    "l2" => ([SQUARE], operator("L2Normalization")),
    "l2-channel" => ([IMAGES], operator("L2Normalization"; mode = "channel")),
    "conv-depthwise-gradient" => (
        [IMAGES, (3, 3, 1, 64), IMAGES],
        by_first((x, w) -> conv(x, w; pad = 1, groups = 64)),
    ),
    "conv-dilated" => (
        [IMAGES, (3, 3, 64, 64)],
        (x, w) -> conv(x, w; pad = 2, dilation = 2),
    ),
    "conv-patches" => (
        [(224, 224, 3, 4), (16, 16, 3, 384)],
        (x, w) -> conv(x, w; stride = 16),
    ),
    "conv-weights" => (
        [(3, 3, 64, 64), IMAGES, SMALL_IMAGES],
        by_first((w, x) -> conv(x, w; pad = 1, stride = 2)),
    ),
    "conv-strided" => (
        [IMAGES, (3, 3, 64, 64), SMALL_IMAGES],
        by_first((x, w) -> conv(x, w; pad = 1, stride = 2)),
    ),
    "conv-tiny" => ([(4, 4, 256, 32), (3, 3, 256, 256)], (x, w) -> conv(x, w; pad = 1)),
    "mean-planes" => ([(7, 7, 1024, 16)], x -> mean(x; dims = (1, 2))),
    "sum-channels" => ([IMAGES], x -> sum(x; dims = (1, 2, 4))),
    "pool-volume" => ([(32, 32, 32, 8, 4)], x -> maxpool(x, (2, 2, 2))),
    "pool-signal" => ([(1024, 64, 16)], x -> maxpool(x, (2,))),
    "attention-gradient" => (
        [(384, 128, 8), (384, 128, 8), (384, 128, 8), (384, 128, 8)],
        by_first((q, k, v) -> dot_product_attention(q, k, v; nheads = 6)[1]),
    ),
    "logsoftmax-short" => ([(10, 65536)], logsoftmax),
    "layernorm-short" => ([(16, 65536), (16,), (16,)], normalised),
    "masked" => ([SQUARE], x -> NDArray(x[x .> 0])),
    "masked-write" => ([SQUARE], x -> (x[x .< 0] .= 0; x)),
    "rows" => ([SQUARE, 1024 => 256], (x, i) -> x[i, :]),
    "stepped" => ([SQUARE], x -> x[1:2:end, :]),
    "axpy" => ([SQUARE, SQUARE], (a, b) -> axpy!(1.0f-9, a, b)),
    "solve" => ([(256, 256), (256, 64)], (a, b) -> (a + 64I) \ b),
    "cov" => ([(4096, 128)], cov),
    "median" => ([(1023, 1024)], x -> median(x; dims = 1)),
    "prod" => ([SQUARE], x -> prod(1 .+ x ./ 100; dims = 1)),
    "repeat-inner" => ([(512, 512)], x -> repeat(x; inner = (2, 2))),
    "log" => ([SQUARE], x -> log.(abs.(x) .+ 1)),
    "atan" => ([SQUARE], x -> atan.(x)),
    "round" => ([SQUARE], x -> round.(x .* 5)),
    "mod" => ([SQUARE], x -> mod.(x, 0.25f0)),
    "softplus" => ([SQUARE], x -> NativeOps.softplus.(x)),
    "pixels-bias" => ([(3, 224, 224, 8), (3,)], (x, b) -> x .- b),
    "planes-scale" => ([(7, 7, 1024, 16), (1, 1, 1024, 16)], (x, b) -> x .* b),
    "distances" => ([(3, 512, 1), (3, 1, 512)], (a, b) -> sum(abs2, a .- b; dims = 1)),
    "batched-tiny" => ([(4, 4, 16384), (4, 4, 16384)], batched_mul),
    "batched-vector" => ([(64, 64, 256), (64, 1, 256)], batched_mul),
    "elu-operator" => ([SQUARE], operator("LeakyReLU"; act_type = "elu", slope = 1)),
    "gru" => ([(128, 50, 32), (384, 128), (384, 128)], first ∘ gru),
    "norm" => ([SQUARE], norm),
    "dot" => ([SQUARE], x -> dot(x, x)),
    "count" => ([SQUARE], x -> sum(x .> 0)),
    "any" => ([SQUARE], x -> NDArray([1 + any(isnan, x)])),
    "equal" => ([SQUARE], x -> NDArray([1 + (x == x)])),
    "recurrent" => ([(256, 16), (256, 256), (256, 256), (256, 16)], recurrent_steps),
]

function sweep(name::AbstractString, arguments::AbstractString...)
    scale = occursin(r"recurrent|lstm|gru", name) ? 0.0625 : 1.0
    function argument(seed::Int, text::AbstractString)
        numbers = parse.(Int, split(text, ('x', 'i')))
        'i' in text || return noise(Float32, seed, Tuple(numbers), scale)
        return NDArray((0:(numbers[2] - 1)) .* 7919 .% numbers[1] .+ 1)
    end
    f, inputs = Dict(SWEEP)[name][2], Tuple(argument.(eachindex(arguments), arguments))
    return 1, () -> waited(f(inputs...))
end

function sweep_request(name::String)
    sizes = Dict(SWEEP)[name][1]
    return ["sweep", name, (join(size, size isa Pair ? 'i' : 'x') for size in sizes)...]
end

function many_parameters()
    params = [noise(Float32, seed, (64, 64)) for seed in 1:200]
    grads, optimiser = reverse(copy.(params)), Adam(; lr = 0.001)
    function run()
        update!(optimiser, params, grads)
        synchronize()
        return params[1]
    end
    return 1, run
end
