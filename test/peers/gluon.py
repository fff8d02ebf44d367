"""Exports models of GluonCV, GluonNLP and Gluon with random weights, and MXNet's results for them.

    gluon.py FOLDER [NAME...]    writes each model, and NAME.nd with its inputs and results
    gluon.py FOLDER again        runs the models that are there on the inputs in NAME.nd, and rewrites that

Without names it takes one small model of each kind, and `all` takes every model that is listed here.
"""

import glob
import json
import os
import sys
import warnings

# MXNet's own fusion gets some residual networks wrong.
os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
os.environ["MXNET_SUBGRAPH_VERBOSE"] = "0"
warnings.simplefilter("ignore")

import gluoncv
import gluonnlp
import mxnet as mx
import numpy as np
import requests
from gluonnlp.model import bert, transformer
from mxnet.gluon import HybridBlock, contrib, loss, nn, rnn


def refuse(url, **_):
    raise PermissionError(f"a model asked for {url}, but all weights are to be random")


requests.get = refuse


def normal(*shape):
    return mx.nd.array(np.random.normal(size=shape))


def tokens(*shape, count=30):
    return mx.nd.array(np.random.randint(count, size=shape))


def numbers(*values):
    return mx.nd.array(values)


class Calling(HybridBlock):
    """A block that is `function(F, *parts, *inputs)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, parts
        for part in parts:
            self.register_child(part)

    def hybrid_forward(self, F, *inputs):
        return self.function(F, *self.parts, *inputs)


def vision(name, *shape, **options):
    """A model of GluonCV's zoo, whose backbone is random too."""

    def build():
        try:
            net = gluoncv.model_zoo.get_model(name, pretrained_base=False, **options)
        except (TypeError, Warning):
            # It has no backbone.
            net = gluoncv.model_zoo.get_model(name, **options)
        net.apply(propose_few)
        return net, [normal(*shape)]

    return name, build


def propose_few(block):
    """An R-CNN runs its head on each proposal, and most do not let their caller say how many."""
    for key in vars(block):
        if key.endswith("test_post_nms"):
            setattr(block, key, 12)
        elif key == "_rcnn_max_dets":
            setattr(block, key, 20)


def images(name, side, **options):
    return vision(name, 2, 3, side, side, **options)


def regions(name):
    return vision(name, 1, 3, 128, 160)


def segments(name, side=64):
    return images(name, side, crop_size=side)


def video(name, frames=8, side=64):
    return vision(name, 1, 3, frames, side, side)


def layer(kind, states, **options):
    net = kind(6, input_size=5, **options)
    given = [normal(*state["shape"]) for state in net.state_info(3)]
    if states:
        return Calling(lambda F, net, x, *given: flat(net(x, list(given))), net), [normal(4, 3, 5), *given]
    return Calling(lambda F, net, x: net(x), net), [normal(4, 3, 5)]


def flat(nested):
    return [x for part in nested for x in flat(part)] if isinstance(nested, (list, tuple)) else [nested]


def unrolled(cell, *features):
    def unroll(F, cell, x, lengths):
        cell.reset()
        return flat(cell.unroll(4, x, merge_outputs=True, valid_length=lengths))

    return Calling(unroll, cell), [normal(3, 4, *(features or [5])), numbers(4, 2, 3)]


def looped():
    def loop(F, cell, x, h, c, lengths):
        return flat(contrib.rnn.rnn_cell.dynamic_unroll(cell, x, [h, c], valid_length=lengths))

    inputs = [normal(4, 3, 5), normal(3, 6), normal(3, 6), numbers(4, 2, 3)]
    return Calling(loop, rnn.LSTMCell(6, input_size=5)), inputs


def nested_loops():
    def outer(F, dense, x, state, scale):
        inner = lambda row, total: (row * total, F.tanh(total + row))

        def step(matrix, state):
            products, total = F.contrib.foreach(inner, dense(matrix), state)
            return [F.broadcast_mul(products, scale), total], total

        return flat(F.contrib.foreach(step, x, state))

    return Calling(outer, nn.Dense(4, in_units=5)), [normal(3, 2, 5), normal(4), normal(1, 4)]


def speech():
    def cost(F, lstm, dense, ctc, x, labels, lengths, label_lengths):
        return ctc(dense(lstm(x)), labels, lengths, label_lengths)

    parts = rnn.LSTM(6, layout="NTC", input_size=5), nn.Dense(7, flatten=False), loss.CTCLoss()
    return Calling(cost, *parts), [normal(3, 9, 5), tokens(3, 3, count=6), numbers(9, 7, 8), numbers(3, 1, 2)]


def small_bert():
    encoder = bert.BERTEncoder(num_layers=2, units=16, hidden_size=24, max_length=20, num_heads=2)
    net = bert.BERTModel(encoder, vocab_size=30, token_type_vocab_size=2, units=16, embed_size=16)
    return net, [tokens(2, 7), tokens(2, 7, count=2), numbers(7, 4), tokens(2, 3, count=4)]


def text(name, *inputs, **options):
    """A model of GluonNLP's zoo, with a small vocabulary."""

    def build():
        vocab = gluonnlp.vocab.BERTVocab(gluonnlp.data.count_tokens(map(str, range(30))))
        net, _ = gluonnlp.model.get_model(name, dataset_name=None, vocab=vocab, pretrained=False, **options)
        return net, [make() for make in inputs]

    return name, build


def translator():
    parts = transformer.get_transformer_encoder_decoder(
        num_layers=2, num_heads=2, units=16, hidden_size=24, max_src_length=20, max_tgt_length=20
    )

    def translate(F, encoder, decoder, source, target, lengths, target_lengths):
        memory, _ = encoder(source, None, lengths)
        steps = F.contrib.arange_like(memory, axis=1).reshape((1, -1))
        mask = F.broadcast_lesser(steps, lengths.reshape((-1, 1)))
        return decoder(target, [memory, mask], target_lengths)[0]

    return Calling(translate, *parts[:2]), [normal(2, 7, 16), normal(2, 5, 16), numbers(7, 4), numbers(3, 5)]


def language(net):
    states = net.begin_state(batch_size=3, func=lambda shape, **_: normal(*shape))

    def predict(F, net, words, *given):
        given = iter(given)
        like = lambda x: [like(part) for part in x] if isinstance(x, list) else next(given)
        return flat(net(words, like(states)))

    return Calling(predict, net), [tokens(5, 3), *flat(states)]


def characters():
    encoder = gluonnlp.model.ConvolutionalEncoder(8, (4, 6), (2, 3), output_size=5)
    return encoder, [normal(6, 3, 8), tokens(6, 3, count=2)]


def stacked(*cells):
    stack = rnn.HybridSequentialRNNCell()
    for cell in cells:
        stack.add(cell)
    return stack


def volumes():
    net = nn.HybridSequential()
    net.add(nn.Conv3D(4, 3, padding=1), nn.MaxPool3D(2, ceil_mode=True), nn.Conv3DTranspose(2, 3, 2))
    net.add(nn.AvgPool3D(3, 2, 1), nn.GlobalAvgPool3D())
    return net, [normal(2, 3, 5, 6, 7)]


def mixed_precision():
    def convert(F, dense, x):
        return F.broadcast_add(*F.amp_multicast(dense(F.amp_cast(x, dtype="float32")), x, num_outputs=2))

    return Calling(convert, nn.Dense(5)), [normal(3, 5)]


# The gradients of these are compared too.
TRAINED = {
    "lstm": lambda: layer(rnn.LSTM, True, num_layers=2, bidirectional=True),
    "gru": lambda: layer(rnn.GRU, False, num_layers=2, layout="NTC"),
    "rnn": lambda: layer(rnn.RNN, False, bidirectional=True),
    "bidirectional_cells": lambda: unrolled(rnn.BidirectionalCell(rnn.LSTMCell(6), rnn.GRUCell(4))),
    "stacked_cells": lambda: unrolled(stacked(rnn.RNNCell(5), rnn.ResidualCell(rnn.GRUCell(5)))),
    "projected_cell": lambda: unrolled(contrib.rnn.LSTMPCell(6, 3)),
    "convolutional_cell": lambda: unrolled(contrib.rnn.Conv2DLSTMCell((2, 5, 5), 3, 3, 3), 2, 5, 5),
    "foreach": looped,
    "nested_foreach": nested_loops,
    "ctc": speech,
    "bert": small_bert,
    "transformer": translator,
    "standard_lm": lambda: language(gluonnlp.model.StandardRNN("lstm", 30, 8, 8, 2, 0, True)),
    "awd_lm": lambda: language(gluonnlp.model.AWDRNN("lstm", 30, 8, 10, 3, True, 0, 0, 0, 0, 0)),
    "characters": characters,
    "volumes": volumes,
}

SMALL = dict([
    images("mobilenetv3_small", 64),
    images("ssd_300_mobilenet0.25_voc", 128),
    images("yolo3_mobilenet0.25_voc", 64),
    images("center_net_resnet18_v1b_voc", 64),
    regions("mask_rcnn_fpn_resnet18_v1b_coco"),
    segments("fastscnn_citys"),
    images("mobile_pose_mobilenetv3_small", 64),
    video("r2plus1d_resnet18_kinetics400", 4, 32),
    ("mixed_precision", mixed_precision),
])

WORDS, LENGTHS = lambda: tokens(2, 7), lambda: numbers(7, 4)

LARGE = dict([
    *(images(name, 64) for name in """
        resnet50_v1d resnet18_v1b_0.89 se_resnet18_v2 resnext50_32x4d se_resnext50_32x4d
        senet_154 darknet53 mobilenetv3_large hrnet_w18_small_v1_c
        yolo3_darknet53_voc center_net_dla34_voc center_net_resnet18_v1b_dcnv2_voc
        center_net_mobilenetv3_small_duc_voc simple_pose_resnet18_v1b mobile_pose_resnet18_v1b
        hrnet_w18_small_v1_s""".split()),
    *(images(name, 224) for name in """
        resnest14 googlenet shufflenet_v1 shufflenet_v2 dla34 nasnet_4_1056 residualattentionnet56""".split()),
    *(images(name, 32) for name in "cifar_resnet20_v2 cifar_wideresnet16_10 cifar_resnext29_32x4d".split()),
    images("xception", 299),
    images("ssd_300_vgg16_atrous_voc", 300),
    images("ssd_512_resnet18_v1_voc", 128),
    images("ssd_300_resnet34_v1b_voc", 300),
    *(regions(name) for name in """
        faster_rcnn_resnet50_v1b_voc faster_rcnn_fpn_resnet50_v1b_coco faster_rcnn_fpn_syncbn_resnet50_v1b_coco
        doublehead_rcnn_resnet50_v1b_voc mask_rcnn_resnet18_v1b_coco""".split()),
    *(segments(name) for name in """
        fcn_resnet50_voc psp_resnet50_ade deeplab_resnet50_ade deeplab_resnest50_ade danet_resnet50_citys
        deeplab_v3b_plus_wideresnet_citys""".split()),
    segments("icnet_resnet50_citys", 128),
    vision("alpha_pose_resnet101_v1b_coco", 1, 3, 64, 64),
    video("c3d_kinetics400", 16, 112),
    video("p3d_resnet50_kinetics400", 16),
    video("i3d_resnet50_v1_kinetics400"),
    video("i3d_nl5_resnet50_v1_kinetics400"),
    video("i3d_inceptionv1_kinetics400", 8, 224),
    video("slowfast_4x16_resnet50_kinetics400", 36),
    vision("monodepth2_resnet18_kitti_stereo_640x192", 1, 3, 64, 96),
    text("bert_12_768_12", WORDS, lambda: tokens(2, 7, count=2), LENGTHS, use_decoder=False),
    text("roberta_12_768_12", WORDS, LENGTHS, use_decoder=False),
    text("distilbert_6_768_12", WORDS, LENGTHS),
    ("projected_lstm", lambda: layer(rnn.LSTM, True, num_layers=2, projection_size=4)),
])


def load(prefix):
    """A checkpoint in which ROIAlign gives zeros for a region of image -1, as it does on a GPU.

    Feature pyramids count on that, but the kernel for the CPU leaves such a result unwritten.
    """
    symbol, weights, states = mx.model.load_checkpoint(prefix, 0)
    graph = json.loads(symbol.tojson())
    nodes = graph["nodes"]

    def add(op, *inputs, **attrs):
        nodes.append({"op": op, "name": f"mended{len(nodes)}", "inputs": inputs, "attrs": attrs})
        return [len(nodes) - 1, 0, 0]

    for node in [node for node in nodes if node["op"] == "_contrib_ROIAlign"]:
        data, rois = node["inputs"]
        images = add("Reshape", add("slice_axis", rois, axis="1", begin="0", end="1"), shape="(-1,)")
        is_real = add("_greater_equal_scalar", images, scalar="0")
        pooled = add(node["op"], data, add("where", is_real, rois, add("zeros_like", rois)), **node["attrs"])
        node.update(op="where", attrs={}, inputs=[is_real, pooled, add("zeros_like", pooled)])
    return mx.sym.load_json(json.dumps(graph)), weights, states


def randomize(weights):
    for key, weight in weights.items():
        kind = key.rsplit("_", 1)[-1]
        if kind in ("weight", "gamma", "beta", "bias") and "position" not in key:
            spread = np.prod(weight.shape[1:]) ** -0.5 if weight.ndim > 1 else 0.1
            weight[:] = mx.nd.random.normal({"gamma": 1, "beta": 0.5}.get(kind, 0), spread, weight.shape)


def fit_statistics(symbol, arguments, states):
    """Sets each batch norm's statistics to about those of its input, so that depth loses no signal."""
    graph = json.loads(symbol.tojson())
    norms = [node for node in graph["nodes"] if node["op"].endswith("BatchNorm")]
    if not norms:
        return
    for node in norms:
        node.setdefault("attrs", {})["use_global_stats"] = "False"
    graph["heads"] = [node["inputs"][0] for node in norms]
    executor = mx.sym.load_json(json.dumps(graph)).bind(mx.cpu(), arguments, aux_states=states)
    for node, x in zip(norms, executor.forward(is_train=True)):
        mean, variance = (states[graph["nodes"][edge[0]]["name"]] for edge in node["inputs"][3:])
        x = x.asnumpy().swapaxes(0, 1).reshape(x.shape[1], -1)
        mean[:], variance[:] = x.mean(1), np.maximum(x.var(1), 0.1 * np.mean(x**2))


def export(prefix, build, trains):
    np.random.seed(1)
    mx.random.seed(1)
    net, inputs = build()
    net.initialize(mx.init.Zero())
    # Only a run without a graph can size the parameters of a model that has layers to spare.
    net(*inputs)
    net.hybridize()
    net(*inputs)
    net.export(prefix, remove_amp_cast=False)

    symbol, weights, states = load(prefix)
    given = {"data": inputs[0], **{f"data{i}": x for i, x in enumerate(inputs)}}
    randomize(weights)
    fit_statistics(symbol, {**weights, **given}, states)
    mx.model.save_checkpoint(prefix, 0, None, weights, states)
    evaluate(prefix, given, trains)


def evaluate(prefix, given, trains):
    symbol, weights, states = load(prefix)
    grads = {name: mx.nd.zeros_like(weight) for name, weight in weights.items()} if trains else None
    executor = symbol.bind(mx.cpu(), {**weights, **given}, grads, aux_states=states)
    outputs = executor.forward(is_train=trains)
    record = {f"input:{name}": x for name, x in given.items() if name in symbol.list_arguments()}
    record.update({f"output:{i + 1}": y.copy() for i, y in enumerate(outputs)})
    if trains:
        seeds = [normal(*y.shape) for y in outputs]
        executor.backward(seeds)
        record.update({f"seed:{i + 1}": seed for i, seed in enumerate(seeds)})
        record.update({f"gradient:{name}": grad for name, grad in grads.items()})
    mx.nd.save(f"{prefix}.nd", record)


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    models = {**TRAINED, **SMALL, **LARGE}
    if names == ["again"]:
        for path in glob.glob(f"{folder}/*.nd"):
            given = {key[6:]: x for key, x in mx.nd.load(path).items() if key.startswith("input:")}
            evaluate(path[:-3], given, False)
        sys.exit()
    for name in models if names == ["all"] else names or [*TRAINED, *SMALL]:
        export(f"{folder}/{name}", models[name], name in TRAINED)
