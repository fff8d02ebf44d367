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
    "recurrent": recurrent_steps,
}


def sweep(name, *arguments):
    def argument(seed, text):
        if "i" in text:
            limit, count = map(int, text.split("i"))
            return torch.arange(count) * 7919 % limit
        shape = [int(n) for n in reversed(text.split("x"))]
        return torch.from_numpy(harness.noise(seed, shape, scale=0.0625 ** (name == "recurrent")))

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
