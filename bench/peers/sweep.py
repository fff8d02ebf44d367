"""The calls of ../sweep.jl in PyTorch, where the dimensions are reversed."""

import torch
import torch.nn.functional as F

import harness


def by_first(f):
    def gradient(x, *rest):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((f(x, *rest[:-1]) * rest[-1]).sum(), x)[0]

    return gradient


def own_activation(x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad((x * torch.tanh(torch.log1p(torch.exp(x)))).sum(), x)[0]


def layernorm(x, scale, shift):
    return F.layer_norm(x, scale.shape, scale, shift)


def recurrent_steps(h, w, u, x):
    for _ in range(20):
        h = torch.addmm(x @ u, h, w).tanh_()
    return h


def scatter(how, start):
    def combined(x, ids):
        y = torch.full((1024, 64), start)
        return y.index_add_(0, ids, x) if how == "sum" else y.scatter_reduce_(0, ids[:, None].expand_as(x), x, how)

    return combined


def padded(x):
    return F.pad(x, (1, 1, 1, 1), "reflect")


def nearest(x):
    return F.interpolate(x, scale_factor=2)


def bilinear(x):
    return F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)


def batchnorm(x, g, b):
    return F.batch_norm(x, torch.zeros_like(g), torch.zeros_like(g), g, b, training=True)


def attention(*inputs):
    heads = (x.unflatten(2, (6, 64)).transpose(1, 2) for x in inputs)
    return F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


def lstm(x, w, u):
    zeros = torch.zeros(1, 32, 128)
    return torch.lstm(x, (zeros, zeros), [w.T, u.T], False, 1, 0.0, x.requires_grad, False, True)[0]


def gru(x, w, u):
    return torch.gru(x, torch.zeros(1, 32, 128), [w.T, u.T], False, 1, 0.0, False, False, True)[0]


CALLS = {
    "own-activation": own_activation,
    "thin-product": lambda w, x: x @ w.T,
    **{f"product-{kind}": lambda a, b: b @ a for kind in "small thin vector tokens batched".split()},
    "product-row": lambda w, x: w @ x,
    "product-outer": lambda a, b: b.T @ a,
    "product-deep": lambda a, b: b.T @ a,
    "transpose": lambda x: x.T.contiguous(),
    "permute-213": lambda x: x.permute(0, 2, 1).contiguous(),
    "permute-132": lambda x: x.permute(1, 0, 2).contiguous(),
    "permute-321": lambda x: x.permute(2, 1, 0).contiguous(),
    "permute-pixels": lambda x: x.permute(0, 3, 1, 2).contiguous(),
    "sum": lambda x: torch.linalg.vector_norm(x, 1),
    **{f"sum-{d}": lambda x, d=d: x.sum(-d) for d in (1, 2, 3)},
    **{f"maximum-{d}": lambda x, d=d: x.amax(-d) for d in (1, 2, 3)},
    **{f"cumsum-{d}": lambda x, d=d: x.cumsum(-d) for d in (1, 2)},
    **{f"softmax-{d}": lambda x, d=d: x.softmax(-d) for d in (1, 2)},
    "sum-short": lambda x: x.sum(-1),
    "concatenate": lambda a, b: torch.cat([a, b], 1),
    "stack": lambda a, b: torch.stack([a, b]),
    "circshift": lambda x: x.roll((3, 3), (1, 2)),
    "bias": lambda x, b: x + b[:, None],
    "bias-in-place": lambda x, b, y: torch.add(x, b[:, None], out=y),
    "repeat": lambda x: x.repeat(4, 4),
    "clamp": lambda x: x.clamp(0, 0.5),
    "variance": lambda x: x.var(-1),
    "tanh-float64": lambda x: x.double().tanh_(),
    "sine": torch.sin,
    "power": lambda x: x.abs().pow_(1.5),
    "elu": F.elu,
    "gelu": F.gelu,
    "gelu-gradient": by_first(F.gelu),
    "layernorm": layernorm,
    "layernorm-gradient": by_first(layernorm),
    "groupnorm": lambda x, g, b: F.group_norm(x, 8, g, b),
    "lookup": lambda table, ids: F.embedding(ids, table),
    "lookup-gradient": by_first(lambda table, ids: F.embedding(ids, table)),
    "lookup-elements": lambda x, ids: x.index_select(0, ids),
    "assign-columns": lambda x, ids, columns: x.index_copy_(0, ids, columns),
    "topk": lambda x: x.topk(5).values,
    "sort": lambda x: x.sort().values,
    "sort-vector": lambda x: x.sort().values,
    "cumprod": lambda x: x.cumprod(-1),
    "kron": torch.kron,
    "difference": torch.diff,
    "reverse": lambda x: x.flip(-1),
    "triangle": torch.tril,
    "logsumexp": lambda x: x.logsumexp(-1),
    "softmax-gradient": by_first(lambda x: x.softmax(-1)),
    "crossentropy-gradient": lambda x, y: torch.autograd.grad(F.cross_entropy(x.requires_grad_(), y), x)[0],
    "scatter": scatter("sum", 0.0),
    "scatter-max": scatter("amax", -torch.inf),
    "pad": padded,
    "pad-gradient": by_first(padded),
    "nearest": nearest,
    "nearest-gradient": by_first(nearest),
    "bilinear": bilinear,
    "bilinear-gradient": by_first(bilinear),
    "maxpool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "maxpool-gradient": by_first(lambda x: F.max_pool2d(x, 3, 2, 1)),
    "meanpool": lambda x: F.avg_pool2d(x, 2),
    "meanpool-gradient": by_first(lambda x: F.avg_pool2d(x, 2)),
    "batchnorm-gradient": by_first(batchnorm),
    "batchnorm-features": by_first(batchnorm),
    "groupnorm-gradient": by_first(lambda x, g, b: F.group_norm(x, 8, g, b)),
    "conv-transpose": lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1),
    "conv-signal": lambda x, w: F.conv1d(x, w, padding=2),
    "conv-volume": lambda x, w: F.conv3d(x, w, padding=1),
    "attention": attention,
    "lstm": lstm,
    "lstm-gradient": by_first(lstm),
    "onecold": lambda x: (x.argmax(-1) + 1).float(),
    "half": lambda x: x.half().float(),
    "lrn": lambda x: F.local_response_norm(x, 5, k=2),
    "prelu-gradient": by_first(F.prelu),
    "l2": F.normalize,
    "l2-channel": F.normalize,
    "conv-depthwise-gradient": by_first(lambda x, w: F.conv2d(x, w, padding=1, groups=64)),
    "conv-dilated": lambda x, w: F.conv2d(x, w, padding=2, dilation=2),
    "conv-patches": lambda x, w: F.conv2d(x, w, stride=16),
    "conv-weights": by_first(lambda w, x: F.conv2d(x, w, padding=1, stride=2)),
    "conv-strided": by_first(lambda x, w: F.conv2d(x, w, padding=1, stride=2)),
    "conv-tiny": lambda x, w: F.conv2d(x, w, padding=1),
    "mean-planes": lambda x: x.mean((2, 3)),
    "sum-channels": lambda x: x.sum((0, 2, 3)),
    "pool-volume": lambda x: F.max_pool3d(x, 2),
    "pool-signal": lambda x: F.max_pool1d(x, 2),
    "attention-gradient": by_first(attention),
    "logsoftmax-short": lambda x: x.log_softmax(-1),
    "layernorm-short": layernorm,
    "masked": lambda x: x[x > 0],
    "masked-write": lambda x: x.masked_fill_(x < 0, 0),
    "rows": lambda x, i: x.index_select(1, i),
    "stepped": lambda x: x[:, ::2].contiguous(),
    "axpy": lambda a, b: b.add_(a, alpha=1e-9),
    "solve": lambda a, b: torch.linalg.solve(a + 64 * torch.eye(256), b, left=False),
    "cov": torch.cov,
    "median": lambda x: x.median(-1).values,
    "prod": lambda x: (1 + x / 100).prod(-1),
    "repeat-inner": lambda x: x[:, None, :, None].expand(-1, 2, -1, 2).contiguous(),
    "log": lambda x: x.abs().add_(1).log_(),
    "atan": torch.atan,
    "round": lambda x: (x * 5).round_(),
    "mod": lambda x: x.remainder(0.25),
    "softplus": F.softplus,
    "pixels-bias": lambda x, b: x - b,
    "planes-scale": lambda x, b: x * b,
    "distances": lambda a, b: (a - b).square_().sum(-1),
    "batched-tiny": lambda a, b: b @ a,
    "batched-vector": lambda a, b: b @ a,
    "elu-operator": F.elu,
    "gru": gru,
    "norm": torch.linalg.vector_norm,
    "dot": lambda x: x.flatten().dot(x.flatten()),
    "count": lambda x: (x > 0).sum(),
    "any": lambda x: 1 + x.isnan().any(),
    "equal": lambda x: torch.tensor(1 + torch.equal(x, x.view_as(x))),
    "recurrent": recurrent_steps,
}


def sweep(name, *arguments):
    scale = 0.0625 if name.startswith(("recurrent", "lstm", "gru")) else 1.0

    def argument(seed, text):
        if "i" in text:
            limit, count = map(int, text.split("i"))
            return torch.arange(count) * 7919 % limit
        shape = [int(n) for n in reversed(text.split("x"))]
        return torch.from_numpy(harness.noise(seed, shape, scale=scale))

    inputs = [argument(seed, text) for seed, text in enumerate(arguments, start=1)]
    yield "eager", 1, lambda: CALLS[name](*inputs)


def many_parameters():
    params = [torch.from_numpy(harness.noise(seed, (64, 64))) for seed in range(1, 201)]
    for param, other in zip(params, reversed(params)):
        param.grad = other.clone()
    optimiser = torch.optim.Adam(params, lr=0.001, fused=True)

    def run():
        optimiser.step()
        return params[0]

    yield "fused", 1, run
