"""The steps of ../transformers.jl in PyTorch."""

import numpy as np
import torch
import torch.nn.functional as F

import harness


def encoder(p, x, heads, approximate, eps, mask=None):
    q, k, v = (F.linear(x, *p[w : w + 2]).unflatten(2, (heads, -1)).transpose(1, 2) for w in (0, 2, 4))
    mixed = F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
    x = F.layer_norm(x + F.linear(mixed, *p[6:8]), (384,), *p[8:10], eps)
    hidden = F.gelu(F.linear(x, *p[10:12]), approximate=approximate)
    return F.layer_norm(x + F.linear(hidden, *p[12:14]), (384,), *p[14:16], eps)


def encoder_step():
    square, norm = [(384, 384), (384,)], [(384,), (384,)]
    shapes = 4 * square + norm + [(384, 1536), (1536,), (1536, 384), (384,)] + norm
    arrays = (harness.noise(seed, shape, scale=0.1).T.copy() for seed, shape in enumerate(shapes, start=1))
    params = [torch.from_numpy(array).requires_grad_() for array in arrays]
    x, target = (torch.from_numpy(harness.noise(seed, (8, 128, 384))) for seed in (0, 17))

    def run():
        return torch.autograd.grad((encoder(params, x, 6, "tanh", 1e-5) * target).sum(), params)[0].T

    yield "eager", 1, run


def minilm_step(loss, prefix):
    """The same calls as transformers' BertModel makes, on its weights."""
    with np.load(f"{prefix}.npz") as file:
        params = [torch.from_numpy(file[name]).requires_grad_() for name in file.files]
    optimiser = torch.optim.Adam(params, lr=1e-6, fused=True)
    ids, labels = (1000 + 7919 * torch.arange(1024) % 20000).view(8, 128), torch.arange(8)
    words, positions, kinds, *norm = params[:5]

    def run():
        x = F.embedding(ids, words) + positions[:128] + F.embedding(torch.zeros_like(ids), kinds)
        x = F.layer_norm(x, (384,), *norm, 1e-12)
        for first in range(5, len(params), 16):
            x = encoder(params[first : first + 16], x, 12, "none", 1e-12)
        value = loss(x[:, 0], labels)
        value.backward()
        optimiser.step()
        optimiser.zero_grad()
        return value.detach()

    yield "eager, fused Adam", 1, run
