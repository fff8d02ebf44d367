"""MXNet's side of checkpoints.jl.

Usage: checkpoints.py write FOLDER    saves FOLDER/custom, a checkpoint with Python operators,
                                      and FOLDER/unrolled_NAME for some recurrent cells
       checkpoints.py run FOLDER      runs each checkpoint NAME that has inputs in NAME.inputs

Both leave NAME.results: the outputs of inference, and after one training pass the outputs,
gradients and auxiliary states.
"""

import ast
import pathlib
import sys

import mxnet as mx
import numpy as np


class Softmax(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], mx.nd.softmax(in_data[0]))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        onehot = mx.nd.one_hot(in_data[1], out_data[0].shape[1])
        self.assign(in_grad[0], req[0], out_data[0] - onehot)


@mx.operator.register("softmax")
class SoftmaxProp(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def list_arguments(self):
        return ["data", "label"]

    def infer_shape(self, in_shape):
        return [in_shape[0], in_shape[0][:1]], [in_shape[0]], []

    def create_operator(self, ctx, shapes, dtypes):
        return Softmax()


class Gain(mx.operator.CustomOp):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], self.factor * in_data[0] * in_data[1])
        aux[0] += float(is_train)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], self.factor * out_grad[0] * in_data[1])
        self.assign(in_grad[1], req[1], self.factor * (out_grad[0] * in_data[0]).sum(axis=0))


@mx.operator.register("gain")
class GainProp(mx.operator.CustomOpProp):
    """Scales each feature. It has a parameter, a state and attributes of several types."""

    def __init__(self, ratio, negate="False", rate="0.5"):
        super().__init__()
        numerator, denominator = ast.literal_eval(ratio)
        sign = -1 if ast.literal_eval(negate) else 1
        self.factor = sign * float(rate) * numerator / denominator

    def list_arguments(self):
        return ["data", "gamma"]

    def list_auxiliary_states(self):
        return ["steps"]

    def infer_shape(self, in_shape):
        return [in_shape[0], in_shape[0][1:]], [in_shape[0]], [(1,)]

    def infer_type(self, in_type):
        return [in_type[0]] * 2, [in_type[0]], [in_type[0]]

    def create_operator(self, ctx, shapes, dtypes):
        return Gain(self.factor)


def run(prefix):
    graph, arguments, states = mx.model.load_checkpoint(prefix, 0)
    arguments.update(mx.nd.load(f"{prefix}.inputs"))
    gradients = {name: value.zeros_like() for name, value in arguments.items()}
    executor = graph.bind(mx.cpu(), arguments, gradients, aux_states=states)
    results = {f"inference{i}": y.copy() for i, y in enumerate(executor.forward())}
    # An executor has one training flag, which operators that are still queued would see change.
    mx.nd.waitall()
    outputs = executor.forward(is_train=True)
    executor.backward([mx.nd.ones(y.shape, dtype=y.dtype) for y in outputs])
    results.update({f"training{i}": y for i, y in enumerate(outputs)})
    mx.nd.save(f"{prefix}.results", {**results, **gradients, **states})


def write(prefix):
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=6, name="hidden")
    net = mx.sym.Custom(net, op_type="gain", ratio=(8, 16), negate=False, name="gain")
    net = mx.sym.FullyConnected(mx.sym.tanh(net), num_hidden=3, name="scores")
    net = mx.sym.Custom(net, op_type="softmax", name="softmax")
    save(prefix, net, (4, 5), softmax_label=mx.nd.array([0, 2, 1, 2]))


def write_unrolled(prefix):
    """Each starts from a state of `_zeros` whose batch is left open."""
    stack = mx.rnn.SequentialRNNCell()
    stack.add(mx.rnn.BidirectionalCell(mx.rnn.LSTMCell(3, "l_"), mx.rnn.GRUCell(3, "r_")))
    stack.add(mx.rnn.ResidualCell(mx.rnn.RNNCell(6)))
    cells = {
        "lstm": (mx.rnn.LSTMCell(64), (5, 3, 7)),
        "single": (mx.rnn.LSTMCell(4), (1, 3, 7)),
        "stack": (stack, (5, 3, 7)),
        "gluon": (mx.gluon.rnn.LSTMCell(4), (5, 3, 7)),
        "conv": (mx.rnn.ConvLSTMCell((1, 2, 5, 6), 3), (4, 3, 2, 5, 6)),
    }
    for name, (cell, shape) in cells.items():
        net, _ = cell.unroll(3, mx.sym.var("data"), merge_outputs=True)
        save(f"{prefix}_{name}", net, shape)


def save(prefix, net, data_shape, **labels):
    random = np.random.RandomState(1)
    argument_shapes, _, state_shapes = net.infer_shape(data=data_shape)

    def draw(names, shapes):
        return {n: mx.nd.array(random.normal(0, 0.3, s)) for n, s in zip(names, shapes)}

    arguments = draw(net.list_arguments(), argument_shapes)
    inputs = {"data": arguments["data"], **labels}
    arguments = {name: value for name, value in arguments.items() if name not in inputs}
    states = draw(net.list_auxiliary_states(), state_shapes)
    mx.model.save_checkpoint(prefix, 0, net, arguments, states)
    mx.nd.save(f"{prefix}.inputs", inputs)
    run(prefix)


if __name__ == "__main__":
    command, folder = sys.argv[1:]
    if command == "write":
        write(f"{folder}/custom")
        write_unrolled(f"{folder}/unrolled")
    else:
        for path in sorted(pathlib.Path(folder).glob("*.inputs")):
            run(str(path.with_suffix("")))
