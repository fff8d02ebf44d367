"""What the Python contestants share: the inputs, the timing and the protocol of ../contestant.jl."""

import ast
import json
import os
import sys
import time

import numpy as np

CORES = len(os.sched_getaffinity(0))
CHAIN = 1000
RATE = 0.01
STEPS = {"mlp": 10, "lenet": 2}


def noise(seed, shape, dtype="float32", scale=1.0):
    """Uniform values in (-scale, scale), the same as those of `noise` in ../workloads.jl."""
    z = np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(seed << 24)
    for _ in range(2):
        z = (z ^ (z >> np.uint32(16))) * np.uint32(0x45D9F3B)
    return ((z / 2**31 - 1) * scale).astype(dtype).reshape(shape)


def training_problem(network, batch, dtype):
    """Images, labels and [weight, bias, weight, ...], with dense weights as (out, in)."""
    if network == "mlp":
        image, layers = (784,), [(784, 256), (256, 128), (128, 10)]
    else:
        image, layers = (1, 28, 28), [(20, 1, 5, 5), (50, 20, 5, 5), (800, 500), (500, 10)]
    params = []
    for seed, shape in enumerate(layers, start=1):
        dense = len(shape) == 2
        weight = noise(seed, shape, dtype, (6 / (shape[0] if dense else np.prod(shape[1:]))) ** 0.5)
        weight = np.ascontiguousarray(weight.T) if dense else weight
        params += [weight, np.zeros(len(weight), dtype)]
    return noise(0, (int(batch), *image), dtype), np.arange(int(batch)) % 10, params


def image():
    return noise(0, (1, 3, 224, 224))


def onnx_inputs(prefix, batch):
    """The same as those of `onnx_inputs` in ../workloads.jl."""
    if not prefix.endswith("minilm"):
        return {"data": image()}
    ids = (1000 + 7919 * np.arange(128 * int(batch)) % 20000).reshape(-1, 128)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def layers_of(prefix):
    """The operators of an exported network, as (name, operator, attributes, input names)."""

    def value(text):
        try:
            return ast.literal_eval(text)
        except ValueError:
            return text

    with open(f"{prefix}-symbol.json") as file:
        nodes = json.load(file)["nodes"]
    return [
        (
            node["name"],
            node["op"],
            {key: value(text) for key, text in node.get("attrs", {}).items()},
            [nodes[entry[0]]["name"] for entry in node["inputs"]],
        )
        for node in nodes
        if node["op"] != "null"
    ]


def chain(step, x, wait=lambda x: None):
    """The work of calling `step` on its own result, and then waiting once."""

    def run():
        y = x
        for _ in range(CHAIN):
            y = step(y)
        wait(y)
        return y

    return CHAIN, run


def sample(units, run, seconds):
    """The time of one unit, over as many runs as fill `seconds`."""
    start, runs = time.perf_counter(), 0
    while runs == 0 or time.perf_counter() - start < seconds:
        run()
        runs += 1
    return (time.perf_counter() - start) / (runs * units)


def kilobytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def serve(version, workloads, to_numpy):
    """Answers requests. A workload yields (setting, units, run) for each setting worth trying."""

    def reply(*fields):
        print("=", *fields, sep="\t", flush=True)

    idle = kilobytes("VmRSS")
    reply(version)
    for line in sys.stdin:
        request, *arguments = line.rstrip("\n").split("\t")
        if request == "prepare":
            seconds, name, *arguments = arguments
            tried = []
            for setting, units, run in workloads[name](*arguments):
                result = to_numpy(run()).ravel()
                result = result[:: max(1, result.size // 1000)].tolist()
                tried.append(([], setting, result, (units, run)))
            # In turns, so that a slow spell of the machine does not decide.
            for times, _, _, work in tried * 4:
                times.append(sample(*work, float(seconds) / 2))
            _, setting, result, work = min(tried, key=lambda entry: min(entry[0]))
            reply(setting, *result)
        elif request == "time":
            seconds, count = float(arguments[0]), int(arguments[1])
            end, samples = time.perf_counter() + seconds * count, []
            while not samples or time.perf_counter() < end:
                samples.append(sample(*work, seconds))
            time.sleep(min(0.2, 2 * seconds))  # OpenMP's threads spin this long before they sleep
            reply(*samples)
        elif request == "first":
            _, name, *arguments = arguments
            start = time.perf_counter()
            next(workloads[name](*arguments))[2]()
            reply(time.perf_counter() - start)
        elif request == "memory":
            seconds, name, *arguments = arguments
            _, *work = next(workloads[name](*arguments))
            sample(*work, float(seconds))
            reply((kilobytes("VmHWM") - idle) / 1024)
