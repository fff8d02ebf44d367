"""PyTorch's side of the benchmark in test/rust/gpu/benchmark.rs, timed in the same way."""

import json
import math
import statistics
import sys
import time

import torch
import torch.nn.functional as F

device, rounds, most_calls, side, resnet_sizes, transformer_sizes = json.loads(sys.argv[1])
torch.set_default_device(device)
# NativeOps never rounds to TF32. PyTorch does in convolutions, unless it is told not to.
torch.backends.cudnn.allow_tf32 = False


def report(name, calls, call):
    calls = min(calls, most_calls)

    def one_round():
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    one_round()
    print(f"{name}={statistics.median(one_round() for _ in range(rounds))}")


def pair(*shape, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype) for _ in range(2)]


def scattered(shape, seed, scale=1.0):
    i = torch.arange(math.prod(shape))
    values = ((i % 10007) ** 2 * 7919 + seed * 104729) % 10007
    return (scale * (values.double() / 5003 - 1)).float().reshape(shape)


class Layers:
    """Makes layers as functions, and their weights in the order of test/rust/gpu/networks.rs."""

    def __init__(self):
        self.weights = []

    def weight(self, *shape):
        values = scattered(shape, 3 + len(self.weights), math.prod(shape[1:]) ** -0.5)
        self.weights.append(values.requires_grad_())
        return values

    def dense(self, inputs, outputs):
        w, b = self.weight(outputs, inputs), self.weight(outputs)
        return lambda x: F.linear(x, w, b)

    def convolution(self, inputs, outputs, side, stride):
        w, g, b = self.weight(outputs, inputs, side, side), self.weight(outputs), self.weight(outputs)
        moving = torch.zeros(outputs), torch.ones(outputs)
        return lambda x: F.batch_norm(F.conv2d(x, w, None, stride, side // 2), *moving, g, b, training=True)

    def block(self, inputs, outputs):
        first = self.convolution(inputs, outputs, 3, outputs // inputs)
        second = self.convolution(outputs, outputs, 3, 1)
        shortcut = (lambda x: x) if inputs == outputs else self.convolution(inputs, outputs, 1, 2)
        return lambda x: (second(first(x).relu_()) + shortcut(x)).relu_()

    def norm(self, width):
        g, b = self.weight(width), self.weight(width)
        return lambda x: F.layer_norm(x, (width,), g, b)


def resnet(batch, side, width, classes):
    net, widths = Layers(), [factor * width for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    stem = net.convolution(3, width, 7, 2)
    blocks = [net.block(*sizes) for sizes in zip(widths, widths[1:])]
    head = net.dense(widths[-1], classes)
    images, labels = scattered((batch, 3, side, side), 1), torch.arange(batch) % classes

    def loss():
        x = F.max_pool2d(stem(images).relu_(), 3, 2, 1)
        for block in blocks:
            x = block(x)
        return F.cross_entropy(head(x.mean((2, 3))), labels)

    return loss, torch.optim.SGD(net.weights, lr=0.01, momentum=0.9)


def transformer(batch, tokens, width, heads):
    net = Layers()
    *projections, mix = [net.dense(width, width) for _ in range(4)]
    first_norm = net.norm(width)
    up, down, second_norm = net.dense(width, 4 * width), net.dense(4 * width, width), net.norm(width)
    data, target = [scattered((batch, tokens, width), seed) for seed in (1, 2)]

    def loss():
        q, k, v = [f(data).unflatten(2, (heads, -1)).transpose(1, 2) for f in projections]
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = first_norm(data + mix(attended))
        return F.mse_loss(second_norm(x + down(F.gelu(up(x)))), target)

    return loss, torch.optim.Adam(net.weights, lr=1e-3)


def train(name, loss, optimiser):
    losses = []

    def step():
        optimiser.zero_grad()
        value = loss()
        value.backward()
        optimiser.step()
        losses.append(value.detach())

    report(name, 10, step)
    for index in range(2):
        print(f"{name}, loss {index}={losses[index].item()}")


a, b = pair(16)
print(f"version={torch.__version__}")
report("launch of add, 16 elements", 10_000, lambda: a + b)
report("add and read, 16 elements", 1000, lambda: (a + b).cpu())
x, y = pair(4 * side, side)
report("add, 2^26 elements", 50, lambda: x + y)
report("max(x * y + 1, 0), 2^26 elements", 50, lambda: torch.relu(x * y + 1))
report("sum, 2^26 elements", 50, lambda: x.sum())
report("softmax, 16384 rows of 4096", 50, lambda: x.softmax(-1))
x, y = pair(side, side)
report("matmul, 4096 Float32", 10, lambda: x @ y)
x, y = pair(side, side, dtype=torch.float16)
report("matmul, 4096 Float16", 50, lambda: x @ y)
train("ResNet-18 step, batch 64", *resnet(*resnet_sizes))
train("transformer layer step", *transformer(*transformer_sizes))
