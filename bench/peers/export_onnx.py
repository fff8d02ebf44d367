"""export_onnx.py MODEL PREFIX: writes the file PREFIX.onnx, for all contestants.

MiniLM is downloaded, with its weights in PREFIX.npz for PyTorch.
The others get random weights, and are written by PyTorch's default exporter.
"""

import shutil
import sys

# PyTorch comes first, since it needs a newer C++ library than the others would load.
import torch

import harness

model, prefix = sys.argv[1:]
if model == "minilm":
    import numpy as np
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), f"{prefix}.onnx")
    original = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
    np.savez(f"{prefix}.npz", *(array.detach().numpy() for array in original.parameters()))
    sys.exit()

import timm
import torchvision

torch.manual_seed(1)
torch.set_grad_enabled(False)
network = (timm.create_model if model.startswith("vit") else torchvision.models.get_model)(model)
x = torch.from_numpy(harness.image())

# With its first statistics a deep random network forgets its input, and any result would agree.
for layer in network.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        layer.momentum = 1.0
# An exporter leaves out a bias of zeros, which no trained network has.
for name, array in network.named_parameters():
    if name.endswith("bias"):
        array.add_(0.01 * torch.randn_like(array))
network(x)
y, other = network.eval()(x), network(-x)
assert (y - other).abs().max() > 0.01 * y.abs().max(), "the output ignores the input"

torch.onnx.export(network, (x,), f"{prefix}.onnx", input_names=["data"], external_data=False, verbose=False)
