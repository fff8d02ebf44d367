# Calls of each layer, beside plain Julia that should give the same.

using NativeOps, Random, Statistics
using NativeOps: logsumexp, scatter, softplus

# An input that has no gradient: `values` at random.
struct Choice
    values::AbstractVector
    dims::Tuple
end

# The inputs are sizes or `Choice`s. A `Symbol` in a size is a length that an ONNX file leaves free.
struct Case
    name::String
    ours::Function
    plain::Function
    inputs::Vector{Any}
end

Case(name::String, ours, plain, inputs::Union{Tuple, Choice}...) = Case(
    name,
    ours,
    plain,
    Any[inputs...],
)

sizes(input) = input isa Choice ? input.dims : input
variables(case::Case) = [Symbol(:x, i) for i in eachindex(case.inputs)]
graph(case::Case) = Graph(listed(case.ours(Variable.(variables(case))...))...)
listed(y) = y isa Tuple ? reduce(vcat, map(listed, y)) : Any[y]

function draw(case::Case, ::Type{T}) where {T}
    rng = Xoshiro(1)
    return map(case.inputs) do input
        dims = map(n -> n === :batch ? 4 : n === :length ? 5 : n, sizes(input))
        input isa Choice ? rand(rng, input.values, dims) : T.(randn(rng, dims))
    end
end

# Saves the case's graph for inputs like `xs`.
function export_case(path::String, case::Case, xs::Vector)
    declared = [eltype(x) => sizes(input) for (x, input) in zip(xs, case.inputs)]
    return save_onnx(path, graph(case); (variables(case) .=> declared)...)
end

logistic(x) = 1 ./ (1 .+ exp.(-x))
normal(x, dims) = (x .- mean(x; dims)) ./ sqrt.(var(x; dims, corrected = false) .+ 1.0e-5)
log_shares(x, dims) = x .- log.(sum(exp, x; dims))

function plain_groups(x, groups::Int)
    return reshape(normal(reshape(x, :, groups, size(x)[end]), 1), size(x))
end

function plain_product(A, B)
    batch = CartesianIndices(max.(size.((A,), (3, 4)), size.((B,), (3, 4))))
    matrix(X, k) = X[:, :, min.(Tuple(k), size.((X,), (3, 4)))...]
    C = stack(matrix(A, k) * matrix(B, k) for k in batch)
    return reshape(C, size(C)[1:max(ndims(A), ndims(B))])
end

function plain_attention(q, k, v, bias, mask, heads::Int)
    part(x, h, n) = reshape(x[:, :, n], :, heads, size(x, 2))[:, h, :]
    batch = CartesianIndices(size(q)[3:end])
    scores = stack(part(k, h, n)' * part(q, h, n) for h in 1:heads, n in batch)
    weights = exp.(scores ./ sqrt(size(q, 1) / heads) .+ bias) .* mask
    α = weights ./ max.(sum(weights; dims = 1), floatmin())
    y = stack(reduce(vcat, part(v, h, n) * α[:, :, h, n] for h in 1:heads) for n in batch)
    return y, α
end

gates(g, count::Int) = eachslice(reshape(g, :, count, size(g)[2:end]...); dims = 2)

function plain_lstm(x, Wi, Wh, b, h, c)
    y = map(eachslice(x; dims = 2)) do input
        i, f, n, o = gates(Wi * input .+ Wh * h .+ b, 4)
        c = logistic(f) .* c .+ logistic(i) .* tanh.(n)
        h = logistic(o) .* tanh.(c)
    end
    return stack(y; dims = 2), h, c
end

function plain_gru(x, Wi, Wh, b, h)
    y = map(eachslice(x; dims = 2)) do input
        (xr, xz, xn), (hr, hz, hn) = gates(Wi * input .+ b, 3), gates(Wh * h, 3)
        z = logistic(xz .+ hz)
        h = (1 .- z) .* tanh.(xn .+ logistic(xr .+ hr) .* hn) .+ z .* h
    end
    return stack(y; dims = 2), h
end

# For each output of a window, the taps that fall inside `lengths`, with the inputs under them.
function taps(outputs, kernel, lengths; stride = 1, pad = 0, dilation = 1)
    return map(CartesianIndices(outputs)) do o
        under(k) = CartesianIndex(
            (Tuple(o) .- 1) .* stride .+ (Tuple(k) .- 1) .* dilation .+ 1 .- pad,
        )
        [
            (k, under(k))
            for k in CartesianIndices(kernel)
            if under(k) in CartesianIndices(lengths)
        ]
    end
end

# Calls `f` with the index of each product's output, weight and input in a convolution.
function each_product(f, y, w, x; groups = 1, window...)
    places = taps(
        size(y)[1:(end - 2)],
        size(w)[1:(end - 2)],
        size(x)[1:(end - 2)];
        window...,
    )
    channels, filters = size(w)[(end - 1):end]
    for o in keys(places), (k, i) in places[o], c in 1:channels, d in 1:filters
        source = c + channels * ((d - 1) ÷ (filters ÷ groups))
        foreach(n -> f((o, d, n), (k, c, d), (i, source, n)), 1:size(x)[end])
    end
end

filled(b, lengths, x) = zeros(lengths..., 1, size(x)[end]) .+
    reshape(b, one.(lengths)..., :)

function plain_conv(x, w, b, lengths; settings...)
    y = filled(b, lengths, x)
    each_product((o, k, i) -> y[o...] += w[k...] * x[i...], y, w, x; settings...)
    return y
end

function plain_transpose(x, w, b, lengths; settings...)
    y = filled(b, lengths, x)
    each_product((o, k, i) -> y[i...] += w[k...] * x[o...], x, w, y; settings...)
    return y
end

function plain_pool(f, x, lengths, window; settings...)
    places = taps(lengths, window, size(x)[1:3]; settings...)
    return [
        f([x[i, c, n] for (_, i) in place])
        for place in places, c in axes(x, 4), n in axes(x, 5)
    ]
end

function plain_linear(x, lengths, aligned::Bool)
    for (d, m) in enumerate(lengths)
        n = size(x, d)
        places = aligned ? range(1, n, m) : clamp.(((1:m) .- 0.5) .* n ./ m .+ 0.5, 1, n)
        x = mapslices(lane -> max.(1 .- abs.(places .- (1:n)'), 0) * lane, x; dims = d)
    end
    return x
end

function plain_scatter(op, src, idx, init::Real, count::Int)
    fold(values) = op === mean ?
        init + sum(values) / max(length(values), 1) :
        foldl(op, values; init = float(init))
    return [fold(row[idx .== place]) for row in eachslice(src; dims = 1), place in 1:count]
end

function plain_topk(x, k::Int, dims::Int, rev::Bool)
    best(f) = mapslices(lane -> f(lane; rev)[1:k], x; dims)
    return best(sort), best(sortperm)
end

const VOLUME, WINDOW = (4, 5, 3, 2, :batch), (; stride = (2, 1, 1), pad = (1, 0, 1))
const SPARSE = (; WINDOW..., dilation = (1, 2, 1), groups = 2)

const CASES = [
    Case(
        "gelu",
        gelu,
        x -> @.(x / 2 * (1 + tanh(√(2 / π) * (x + 0.044715x^3)))),
        (3, :batch),
    ),
    Case("swish", swish, x -> x .* logistic(x), (3, :batch)),
    Case("softplus", softplus, x -> log.(1 .+ exp.(x)), (3, :batch)),
    Case("leakyrelu", x -> leakyrelu.(x), x -> max.(x, x ./ 100), (3, :batch)),
    Case(
        "leakyrelu with slopes",
        leakyrelu,
        (x, a) -> ifelse.(x .> 0, x, a .* x),
        (3, :batch),
        (3,),
    ),
    Case(
        "logsumexp",
        x -> logsumexp(x; dims = (1, 3)),
        x -> log.(sum(exp, x; dims = (1, 3))),
        (3, 2, :batch),
    ),
    Case("logsumexp of all", logsumexp, x -> fill(log(sum(exp, x))), (3, :batch)),
    Case(
        "logitcrossentropy",
        (x, y) -> logitcrossentropy(x, y; agg = identity),
        (x, y) -> -sum(y .* log_shares(x, 1); dims = 1),
        (3, :batch),
        Choice([false, true], (3, :batch)),
    ),
    Case(
        "logitcrossentropy along two",
        (x, y) -> logitcrossentropy(x, y; dims = 1:2, agg = identity),
        (x, y) -> -sum(y .* log_shares(x, 1:2); dims = 1:2),
        (3, 2, :batch),
        (3, 2, :batch),
    ),
    Case(
        "layernorm",
        layernorm,
        (g, b, x) -> g .* normal(x, 1) .+ b,
        (3,),
        (3,),
        (3, :length, :batch),
    ),
    Case(
        "layernorm along two",
        (g, x) -> layernorm(g, nothing, x; dims = 1:2),
        (g, x) -> g .* normal(x, 1:2),
        (1, 2),
        (3, 2, :batch),
    ),
    Case(
        "layernorm along the second",
        (b, x) -> layernorm(nothing, b, x; dims = 2),
        (b, x) -> normal(x, 2) .+ b,
        (1, 3),
        (2, 3, :batch),
    ),
    Case(
        "groupnorm",
        (g, b, x) -> groupnorm(g, b, x, 2),
        (g, b, x) -> reshape(g, 1, 1, :) .* plain_groups(x, 2) .+ reshape(b, 1, 1, :),
        (6,),
        (6,),
        (2, :length, 6, :batch),
    ),
    Case("batched_mul", batched_mul, plain_product, (2, 3, :batch), (3, 5, :batch)),
    Case("batched_mul by a matrix", batched_mul, plain_product, (2, 3, :batch), (3, 5)),
    Case("batched_mul of a matrix", batched_mul, plain_product, (2, 3), (3, 5, :batch)),
    Case(
        "batched_mul that broadcasts",
        batched_mul,
        plain_product,
        (2, 3, 1, :batch),
        (3, 5, 2),
    ),
    Case(
        "attention",
        dot_product_attention,
        (q, k, v) -> plain_attention(q, k, v, 0, true, 1),
        (4, 3),
        (4, :length),
        (2, :length),
    ),
    Case(
        "attention with everything",
        (q, k, v, bias, mask) -> dot_product_attention(q, k, v, bias; mask, nheads = 2),
        (q, k, v, bias, mask) -> plain_attention(q, k, v, bias, mask, 2),
        (4, :length, 2, :batch),
        (4, 3, 2, :batch),
        (6, 3, 2, :batch),
        (3, :length, 2),
        Choice([false, true], (3, 1, 1, 2, :batch)),
    ),
    Case(
        "lstm",
        (x, Wi, Wh, b, h, c) -> lstm(x, Wi, Wh, b; state = (h, c)),
        plain_lstm,
        (3, :length, :batch),
        (8, 3),
        (8, 2),
        (8,),
        (2, :batch),
        (2,),
    ),
    Case(
        "lstm of one sequence",
        lstm,
        (x, Wi, Wh) -> plain_lstm(x, Wi, Wh, 0, zeros(2), 0),
        (3, :length),
        (8, 3),
        (8, 2),
    ),
    Case(
        "gru",
        (x, Wi, Wh, b, state) -> gru(x, Wi, Wh, b; state),
        plain_gru,
        (3, :length, :batch),
        (6, 3),
        (6, 2),
        (6,),
        (2,),
    ),
    Case(
        "conv",
        (x, w, b) -> conv(x, w, b; SPARSE...),
        (x, w, b) -> plain_conv(x, w, b, (2, 3, 4); SPARSE...),
        VOLUME,
        (3, 2, 2, 1, 4),
        (4,),
    ),
    Case(
        "conv_transpose",
        (x, w, b) -> conv_transpose(
            x,
            w,
            b;
            stride = (2, 3),
            pad = (1, 0),
            outpad = (0, 2),
            groups = 2,
        ),
        (x, w, b) -> plain_transpose(
            x,
            w,
            b,
            (5, 7);
            stride = (2, 3),
            pad = (1, 0),
            groups = 2,
        ),
        (3, 2, 4, :batch),
        (3, 2, 3, 4),
        (6,),
    ),
    Case(
        "conv_transpose of volumes",
        (x, w) -> conv_transpose(x, w; SPARSE..., outpad = (1, 0, 0)),
        (x, w) -> plain_transpose(x, w, zeros(4), (8, 7, 2); SPARSE...),
        VOLUME,
        (3, 2, 2, 2, 2),
    ),
    Case(
        "maxpool",
        x -> maxpool(x, (3, 2, 2); WINDOW...),
        x -> plain_pool(maximum, x, (2, 4, 4), (3, 2, 2); WINDOW...),
        VOLUME,
    ),
    Case(
        "meanpool",
        x -> meanpool(x, (3, 2, 2); WINDOW...),
        x -> plain_pool(window -> sum(window) / 12, x, (2, 4, 4), (3, 2, 2); WINDOW...),
        VOLUME,
    ),
    Case(
        "meanpool without the padding",
        x -> meanpool(x, (3, 2, 2); WINDOW..., count_include_pad = false),
        x -> plain_pool(mean, x, (2, 4, 4), (3, 2, 2); WINDOW...),
        VOLUME,
    ),
    Case(
        "upsample",
        x -> upsample(x, 3),
        x -> repeat(x; inner = (3, 3, 1, 1)),
        (2, :length, 3, :batch),
    ),
    Case(
        "upsample_nearest",
        x -> upsample_nearest(x; size = (4, 9)),
        x -> repeat(x; inner = (2, 3)),
        (2, 3),
    ),
    Case(
        "upsample_linear",
        x -> upsample_linear(x; size = 3),
        x -> plain_linear(x, (3,), true),
        (:length, 2, :batch),
    ),
    Case(
        "upsample_bilinear",
        x -> upsample_bilinear(x, (2, 1.5); align_corners = false),
        x -> plain_linear(x, (6, 7), false),
        (3, :length, 2, :batch),
    ),
    Case(
        "upsample_trilinear",
        x -> upsample_trilinear(x, 2),
        x -> plain_linear(x, (8, 10, 6), true),
        VOLUME,
    ),
    Case("gather", gather, (x, i) -> x[:, i], (2, 3), Choice(1:3, (2, :batch))),
    Case("topk", x -> topk(x, 2), x -> plain_topk(x, 2, 1, true), (4, :batch)),
    Case(
        "topk of the smallest",
        x -> topk(x, 3; dims = 2, rev = false),
        x -> plain_topk(x, 3, 2, false),
        (2, 4, :batch),
    ),
    (
        Case(
            "scatter with $name",
            (x, i) -> scatter(op, x, i; init, dstsize = (2, 4)),
            (x, i) -> plain_scatter(op, x, i, something(init, neutral), 4),
            (2, 3, :batch),
            Choice([1, 2, 4], (3, :batch)),
        )
        for (name, op, neutral, init) in [
            ("sum", +, 0, nothing),
            ("difference", -, 0, 2),
            ("product", *, 1, nothing),
            ("quotient", /, 1, 2),
            ("max", max, -Inf, 0.5),
            ("min", min, Inf, 9),
            ("mean", mean, 0, 1),
        ]
    )...
]
