"""Runs the operator calls that operators.jl describes in one file, and answers in another."""

import json
import os
import sys

os.environ["MXNET_SUBGRAPH_VERBOSE"] = "0"

import mxnet as mx
import numpy as np


def take(file):
    _, dtype, *dims = file.readline().decode().split()
    shape = tuple(map(int, dims))
    data = file.read(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return mx.nd.array(np.frombuffer(data, dtype).reshape(shape), dtype=dtype)


def load(name, attrs, count, outputs):
    """One node, read as from a file, where no Python function stands between a name and its meaning."""
    # Only builds with cuDNN have this one, which takes the parameters of BatchNorm.
    name = "BatchNorm" if name == "CuDNNBatchNorm" else name
    variables = [{"op": "null", "name": f"x{i}", "inputs": []} for i in range(count)]
    node = {"op": name, "name": "y", "attrs": attrs, "inputs": [[i, 0, 0] for i in range(count)]}
    graph = {
        "nodes": [*variables, node],
        "arg_nodes": list(range(count)),
        "heads": [[count, i, 0] for i in range(outputs)],
        "attrs": {"mxnet_version": ["int", 10901]},
    }
    return mx.sym.load_json(json.dumps(graph))


def evaluate(name, attrs, train, inputs, outputs, out_grads):
    symbol = load(name, attrs, len(inputs), outputs)
    pick = lambda names: [inputs[int(name[1:])] for name in names]
    arguments, states = pick(symbol.list_arguments()), pick(symbol.list_auxiliary_states())
    grads = [mx.nd.zeros_like(x) for x in arguments] if out_grads else None
    # Embedding refuses to be asked for the gradient of its indices.
    requests = ["null", "write"] if name == "Embedding" else "write"
    executor = symbol.bind(mx.cpu(), arguments, grads, requests, aux_states=states)
    outputs = executor.forward(is_train=train)
    results = {f"output{i + 1}": y.asnumpy() for i, y in enumerate(outputs)}
    if out_grads:
        executor.backward(out_grads, is_train=train)
        results.update({f"gradient{i + 1}": grad.asnumpy() for i, grad in enumerate(grads)})
    results.update({f"state{i + 1}": state.asnumpy() for i, state in enumerate(states)})
    return results


with open(sys.argv[1], "rb") as request, open(sys.argv[2], "wb") as reply:
    while line := request.readline():
        name, train, outputs, inputs, out_grads, *attrs = line.decode().rstrip("\n").split("\t")
        inputs, out_grads = ([take(request) for _ in range(int(n))] for n in (inputs, out_grads))
        attrs = dict(attr.split("=", 1) for attr in attrs)
        try:
            results = evaluate(name, attrs, train == "true", inputs, int(outputs), out_grads)
        except Exception as error:
            reply.write(f"{' '.join(str(error).split())}.\n".encode())
            continue
        reply.write(f"{len(results)}\n".encode())
        for label, array in results.items():
            reply.write(f"{label} {array.dtype.name} {' '.join(map(str, array.shape))}\n".encode())
            reply.write(array.tobytes())
