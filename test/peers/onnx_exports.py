"""Small models of each kind, as both of PyTorch's exporters write them.

    onnx_exports.py FOLDER [NAME...]

Beside each model it saves an input of other sizes than the export's, and PyTorch's output for it. That
comes with the values of the weights, and with the gradient of a random mix of the output.
"""

import sys
import warnings
from pathlib import Path

# PyTorch comes first, since it needs a newer C++ library than the others would load.
import torch

import timm
import torchvision
import transformers as hf
from safetensors.torch import save_file
from torch import nn


class First(nn.Module):
    """A model with one input and one output."""

    def __init__(self, model, call=lambda model, x: model(x)[0]):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x):
        return self.call(self.model, x)


def video():
    from torchvision.models.video import resnet

    class Narrow(resnet.VideoResNet):
        def _make_layer(self, block, conv, planes, blocks, stride=1):
            return super()._make_layer(block, conv, min(planes, 64), blocks, stride)

    model = Narrow(resnet.BasicBlock, [resnet.Conv3DSimple, resnet.Conv2Plus1D] * 2, [1] * 4, lambda: nn.Conv3d(3, 64, 3, stride=2))
    model.fc = nn.Linear(64, 5)
    # Among so many units, one would be near enough to ReLU's kink for rounding to decide its gradient.
    for module in model.modules():
        for name, child in module.named_children():
            if isinstance(child, nn.ReLU):
                setattr(module, name, nn.SiLU())
    return model


def text(model, config, **settings):
    config = config(vocab_size=50, hidden_size=16, num_hidden_layers=2, num_attention_heads=4, use_cache=False,
                    pad_token_id=None, bos_token_id=None, eos_token_id=None, **settings)
    # The exporters differ from PyTorch in what they give for the padding.
    return First(model(config), lambda model, x: model(x, attention_mask=(x > 0).long())[0] * (x > 0)[..., None])


def speech():
    layers = dict(conv_dim=(8, 8), conv_stride=(5, 2), conv_kernel=(10, 3), num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2)
    sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, vocab_size=10)
    return First(hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**layers, **sizes)))


def tokens(batch, length):
    """They are padded on the left, so that a causal mask leaves some queries no key at all."""
    return torch.randint(1, 50, (batch, length)) * (torch.arange(length) >= torch.arange(batch)[:, None])


# How to make each model, an input of some batch size and length, and the axis of that length.
MODELS = {
    "convolutional": (lambda: First(torchvision.models.mobilenet_v3_small(width_mult=0.25, num_classes=5), nn.Module.__call__), lambda b, n: torch.randn(b, 3, 64, 8 * n), 3),
    "video": (lambda: First(video(), nn.Module.__call__), lambda b, n: torch.randn(b, 3, n + 8, 16, 16), 2),
    "lstm": (lambda: First(nn.LSTM(5, 6, 2, bidirectional=True, batch_first=True)), lambda b, n: torch.randn(b, n, 5), 1),
    "gru": (lambda: First(nn.GRU(5, 6, batch_first=True)), lambda b, n: torch.randn(b, n, 5), 1),
    "vit": (lambda: First(timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, embed_dim=24, num_classes=5), nn.Module.__call__), lambda b, n: torch.randn(b, 3, 32, 32), None),
    "bert": (lambda: text(hf.BertModel, hf.BertConfig, intermediate_size=32), tokens, 1),
    "gpt2": (lambda: text(hf.GPT2LMHeadModel, hf.GPT2Config), tokens, 1),
    "llama": (lambda: text(hf.LlamaForCausalLM, hf.LlamaConfig, intermediate_size=32, num_key_value_heads=2), tokens, 1),
    "speech": (speech, lambda b, n: torch.randn(b, 40 * n), 1),
}


def export(folder, name):
    make, sample, axis = MODELS[name]
    torch.manual_seed(0)
    model = make()
    # Statistics from data keep the signal alive, and noise tells parameters apart that start equal.
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        model(sample(8, 8))
    model.eval()
    x = sample(3, 11)
    y = model(x.requires_grad_(x.is_floating_point()))
    mix = torch.randn_like(y)
    (y * mix).sum().backward()
    arrays = {"y": y, "mix": mix}
    for key, p in [("x", x), *model.named_parameters()]:
        arrays |= {} if p.grad is None else {f"value:{key}": p, f"gradient:{key}": p.grad}
    axes = {0: "batch"} | ({} if axis is None else {axis: "length"})
    for exporter, free in ("script", {"dynamic_axes": {"x": axes}}), ("dynamo", {"dynamic_shapes": ({a: torch.export.Dim.AUTO for a in axes},)}):
        path = folder / f"{name}_{exporter}.onnx"
        torch.onnx.export(model, (sample(2, 8),), path, input_names=["x"], output_names=["y"], dynamo=exporter == "dynamo", verbose=False, **free)
        save_file({key: value.detach().contiguous() for key, value in arrays.items()}, path.with_suffix(".torch"))
        save_file({"x": x.detach()}, path.with_suffix(".inputs"))


warnings.simplefilter("ignore")
torch.set_num_threads(1)
for name in sys.argv[2:] or MODELS:
    export(Path(sys.argv[1]), name)
