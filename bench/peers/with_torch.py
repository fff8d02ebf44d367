"""The workloads in PyTorch, which on a CPU finishes each call before it returns."""

import warnings
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import harness
import sweep
import transformer_steps

LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}


class AddOne(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 1

    @staticmethod
    def backward(ctx, dy):
        return dy


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores, labels):
        logp = torch.log_softmax(scores, 1)
        ctx.save_for_backward(logp, labels)
        return F.nll_loss(logp, labels)

    @staticmethod
    def backward(ctx, dloss):
        logp, labels = ctx.saved_tensors
        return (logp.exp() - F.one_hot(labels, logp.shape[1])) * (dloss / len(labels)), None


def both_modes(units, run):
    yield "eager", units, run
    yield "inference_mode", units, torch.inference_mode()(run)


def roundtrip():
    x = torch.zeros(16)

    def run():
        for _ in range(100):
            y = AddOne.apply(x)
        return y

    return both_modes(100, run)


def chain(step):
    return both_modes(*harness.chain(step, torch.zeros(16)))


def matmul(dtype):
    a, b = (torch.from_numpy(harness.noise(seed, (1024, 1024), dtype)) for seed in (1, 2))
    yield "eager", 1, lambda: b @ a


def derived():
    rates = torch.tensor([1.5, 1.0, 3.0, 1.0], dtype=torch.float64, requires_grad=True)

    def solve(change, u, h=0.01):
        for _ in range(1000):
            k1 = change(u)
            k2 = change(u.add(k1, alpha=h / 2))
            k3 = change(u.add(k2, alpha=h / 2))
            k4 = change(u.add(k3, alpha=h))
            u = u.add((k1 + k4).add(k2 + k3, alpha=2), alpha=h / 6)
        return u

    def run():
        # Both populations in one tensor, which takes fewer calls than a number for each.
        a, b, c, d = rates
        growth, meeting = torch.stack([a, -c]), torch.stack([-b, d])
        u = solve(lambda u: u * growth.addcmul(meeting, u.flip(0)), torch.ones(2, dtype=rates.dtype))
        return torch.autograd.grad(u.sum(), rates)[0]

    yield "eager", 1, run


def mlp(x, w1, b1, w2, b2, w3, b3):
    return F.linear(F.linear(F.linear(x, w1, b1).relu_(), w2, b2).relu_(), w3, b3)


def lenet(x, w1, b1, w2, b2, w3, b3, w4, b4):
    x = F.max_pool2d(F.conv2d(x, w1, b1).relu_(), 2)
    x = F.max_pool2d(F.conv2d(x, w2, b2).relu_(), 2)
    return F.linear(F.linear(x.flatten(1), w3, b3).relu_(), w4, b4)


def train(network, batch, dtype):
    def work(layout):
        def tensor(array):
            array = torch.from_numpy(array)
            return array.to(memory_format=layout) if array.dim() == 4 else array

        x, labels, params = harness.training_problem(network.__name__, batch, dtype)
        x, labels, params = tensor(x), tensor(labels), [tensor(p).requires_grad_() for p in params]
        steps = harness.STEPS[network.__name__]

        def run():
            for _ in range(steps):
                grads = torch.autograd.grad(CrossEntropy.apply(network(x, *params), labels), params)
                with torch.no_grad():  # faster than torch.optim.SGD, and lighter in memory
                    torch._foreach_add_(params, grads, alpha=-harness.RATE)
            return params[1].detach()

        return steps, run

    for setting in LAYOUTS if network is lenet else ["contiguous"]:
        yield setting, *work(LAYOUTS[setting])


class Exported(torch.nn.Module):
    """A network that MXNet exported, made of PyTorch's layers."""

    def __init__(self, prefix):
        super().__init__()
        arrays, self.steps = np.load(f"{prefix}.npz"), []
        for name, op, attrs, inputs in harness.layers_of(prefix):
            values = [torch.from_numpy(arrays[key]) for key in inputs if key in arrays]
            layer = self.layer(op, attrs, values)
            if isinstance(layer, torch.nn.Module):
                for tensor, value in zip(layer.state_dict().values(), values):
                    tensor.copy_(value)
                self.add_module(name, layer)
            self.steps.append((name, layer, [key for key in inputs if key not in arrays]))
        self.last_use = {key: name for name, _, inputs in self.steps for key in inputs}

    @staticmethod
    def layer(op, a, values):
        nn = torch.nn
        match op:
            case "Convolution":
                out, each = values[0].shape[:2]
                return nn.Conv2d(
                    each * a["num_group"], out, a["kernel"], a["stride"], a["pad"],
                    groups=a["num_group"], bias=len(values) == 2,
                )
            case "BatchNorm":
                return nn.BatchNorm2d(len(values[0]), a["eps"])
            case "FullyConnected":
                return lambda x: F.linear(x.flatten(1), *values)
            case "Pooling" if a["global_pool"]:
                return nn.AdaptiveAvgPool2d(1)
            case "Pooling":
                return nn.MaxPool2d(a["kernel"], a["stride"], a["pad"])
        return {"Activation": torch.relu_, "elemwise_add": torch.add, "Flatten": nn.Flatten()}[op]

    def forward(self, x):
        values = {"data": x}
        for name, layer, inputs in self.steps:
            take = lambda key: values.pop(key) if self.last_use[key] == name else values[key]
            values[name] = layer(*map(take, inputs))
        return values[name]


def infer(prefix):
    network = Exported(prefix).eval().requires_grad_(False)
    x = torch.from_numpy(harness.image())
    yield "eager", 1, partial(torch.inference_mode()(network), x)
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated, but fastest
        for setting, layout in LAYOUTS.items():
            x = x.to(memory_format=layout)
            script = torch.jit.freeze(torch.jit.trace(network.to(memory_format=layout), x, check_trace=False))
            if setting == "contiguous":
                setting, script = "optimize_for_inference", torch.jit.optimize_for_inference(script)
            run = partial(torch.no_grad()(script.forward), x)
            run(), run()  # TorchScript profiles, and then optimises
            yield f"frozen, {setting}", 1, run


torch.set_num_threads(harness.CORES)
AddOne.apply(torch.zeros(1))
harness.serve(
    torch.__version__,
    {
        "roundtrip": roundtrip,
        "chain": lambda: chain(AddOne.apply),
        "mixed": lambda: chain(lambda x: AddOne.apply(x + 1)),
        "builtin": lambda: chain(lambda x: x + 1),
        "matmul": matmul,
        "mlp": partial(train, mlp),
        "lenet": partial(train, lenet),
        "infer": infer,
        "derived": derived,
        "sweep": sweep.sweep,
        "many-parameters": sweep.many_parameters,
        "encoder-step": transformer_steps.encoder_step,
        "minilm-step": partial(transformer_steps.minilm_step, CrossEntropy.apply),
    },
    torch.Tensor.numpy,
)
