"""The other side of nnlib.jl: `nnlib.py FOLDER` prints each case whose results are not PyTorch's."""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file


def lstm(x, wi, wh, b, h, c):
    state = [h[None], c.expand_as(h)[None]]
    y, h, c = torch.lstm(x, state, [wi.T, wh.T, b, 0 * b], True, 1, 0.0, False, False, True)
    return y, h[0], c[0]


def gru(x, wi, wh, b, h):
    state = h.expand(1, len(x), -1)
    y, h = torch.gru(x, state, [wi.T, wh.T, b, 0 * b], True, 1, 0.0, False, False, True)
    return y, h[0]


def attention(q, k, v, bias, mask):
    q, k, v = (x.unflatten(-1, (2, -1)).transpose(-2, -3) for x in (q, k, v))
    y = F.scaled_dot_product_attention(q, k, v, torch.where(mask, bias, -torch.inf))
    return y.transpose(-2, -3).flatten(-2)


WINDOW = {"stride": (1, 1, 2), "padding": (1, 0, 1)}
SPARSE = {**WINDOW, "dilation": (1, 2, 1), "groups": 2}
CASES = {
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "swish": F.silu,
    "softplus": F.softplus,
    "leakyrelu": F.leaky_relu,
    "logitcrossentropy": lambda x, y: F.cross_entropy(x, y.float(), reduction="none")[:, None],
    "layernorm": lambda g, b, x: F.layer_norm(x, g.shape, g, b),
    "groupnorm": lambda g, b, x: F.group_norm(x, 2, g, b),
    "attention with everything": attention,
    "lstm": lstm,
    "gru": gru,
    "conv": lambda *xs: F.conv3d(*xs, **SPARSE),
    "conv_transpose": lambda *xs: F.conv_transpose2d(*xs, (3, 2), (0, 1), (2, 0), 2),
    "conv_transpose of volumes": lambda *xs: F.conv_transpose3d(*xs, output_padding=(0, 0, 1), **SPARSE),
    "maxpool": lambda x: F.max_pool3d(x, (2, 2, 3), **WINDOW),
    "meanpool": lambda x: F.avg_pool3d(x, (2, 2, 3), **WINDOW),
    "upsample": lambda x: F.interpolate(x, scale_factor=3),
    "upsample_bilinear": lambda x: F.interpolate(x, size=(7, 6), mode="bilinear"),
    "upsample_trilinear": lambda x: F.interpolate(x, scale_factor=2, mode="trilinear", align_corners=True),
}

folder = Path(sys.argv[1])
for name, layer in CASES.items():
    inputs, ours = (load_file(folder / f"{name}.{suffix}") for suffix in ["inputs", "safetensors"])
    theirs = layer(*(inputs[key] for key in sorted(inputs)))
    for i, y in enumerate(theirs if isinstance(theirs, tuple) else [theirs]):
        if ours[str(i)].shape != y.shape or not torch.allclose(ours[str(i)], y, rtol=1e-4, atol=1e-5):
            print(name, i)
