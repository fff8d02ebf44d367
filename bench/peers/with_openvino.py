"""The workloads in OpenVINO."""

import sys

# Importing its model converter would send usage statistics. Nothing here needs it.
sys.modules["openvino.tools.ovc"] = None

import openvino as ov

import harness

core = ov.Core()
# It would otherwise compute in bfloat16 where the processor can.
FLOAT32 = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
SETTINGS = {
    "fixed shapes": FLOAT32,
    "fixed shapes, every thread": {**FLOAT32, "INFERENCE_NUM_THREADS": harness.CORES, "ENABLE_HYPER_THREADING": True},
}


def onnx(prefix, batch):
    inputs = harness.onnx_inputs(prefix, batch)
    model = core.read_model(f"{prefix}.onnx")
    model.reshape({name: x.shape for name, x in inputs.items()})
    for setting, config in SETTINGS.items():
        request = core.compile_model(model, "CPU", config).create_infer_request()
        yield setting, 1, lambda request=request: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


harness.serve(ov.__version__.split("-")[0], {"onnx": onnx}, lambda y: y)
