"""The workloads in ONNX Runtime."""

import onnxruntime as ort

import harness

ort.set_default_logger_severity(3)
LEVELS = ort.GraphOptimizationLevel


def session(prefix, level):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = level, harness.CORES
    return ort.InferenceSession(f"{prefix}.onnx", options, providers=["CPUExecutionProvider"])


def onnx(prefix, batch):
    inputs = harness.onnx_inputs(prefix, batch)
    for setting, level in ("all optimisations", LEVELS.ORT_ENABLE_ALL), ("no blocked layout", LEVELS.ORT_ENABLE_EXTENDED):
        yield setting, 1, lambda model=session(prefix, level): model.run(None, inputs)[0]


harness.serve(ort.__version__, {"onnx": onnx}, lambda y: y)
