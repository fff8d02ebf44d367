"""ONNX Runtime as the judge of our results.

    onnx_runtime.py write FOLDER    each node test of the onnx package that it passes on our element types
    onnx_runtime.py judge FOLDER    prints each case whose results are not its own
    onnx_runtime.py answer FOLDER   checks each NAME.saved, and writes its results to NAME.safetensors
    onnx_runtime.py list            prints the operators of the last opset

A case is NAME.inputs and our results in NAME.safetensors. Its models are NAME.onnx, and NAME.saved,
which we wrote and which must also pass the checker. It may lack one of them.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file, save_file

TYPES = "FLOAT16 FLOAT DOUBLE INT8 UINT8 INT32 INT64 BOOL"
HELD = {onnx.TensorProto.DataType.Value(name) for name in TYPES.split()}
# Relative and absolute. Integers must be equal.
TOLERANCES = {"float16": (4e-3, 1e-3), "float32": (1e-3, 1e-5), "float64": (1e-3, 1e-5)}


def run(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    return session.run(None, {x.name: inputs[x.name] for x in session.get_inputs()})


def array(x):
    return np.array(onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x, order="C")


def write(folder):
    from onnx.backend.test.case.node import collect_testcases

    for case in collect_testcases(None):
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        if any(x.type.tensor_type.elem_type not in HELD for x in [*graph.input, *graph.output]):
            continue
        inputs = {x.name: array(value) for x, value in zip(graph.input, inputs)}
        try:
            for y, expected in zip(run(case.model.SerializeToString(), inputs), outputs):
                np.testing.assert_allclose(y, array(expected), rtol=case.rtol, atol=case.atol)
        except Exception:
            continue
        onnx.save(case.model, folder / f"{case.name}.onnx")
        save_file(inputs, folder / f"{case.name}.inputs")


def judge(folder):
    for path in sorted([*folder.glob("*.onnx"), *folder.glob("*.saved")]):
        if not path.with_suffix(".safetensors").exists():
            continue
        try:
            if path.suffix == ".saved":
                onnx.checker.check_model(path, full_check=True)
            ours = load_file(path.with_suffix(".safetensors"))
            theirs = run(path, load_file(path.with_suffix(".inputs")))
            assert len(ours) == len(theirs)
            for i, y in enumerate(theirs):
                rtol, atol = TOLERANCES.get(y.dtype.name, (0, 0))
                np.testing.assert_allclose(ours[str(i)], y, rtol=rtol, atol=atol, strict=True)
        except Exception as error:
            print(path.name, " ".join(str(error).split())[:400])


def answer(folder):
    for path in folder.glob("*.saved"):
        onnx.checker.check_model(path, full_check=True)
        outputs = run(path, load_file(path.with_suffix(".inputs")))
        save_file({f"output:{i + 1}": y for i, y in enumerate(outputs)}, path.with_suffix(".safetensors"))


def list_operators():
    print(*{schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}, sep="\n")


warnings.simplefilter("ignore")
onnxruntime.set_default_logger_severity(4)
{"write": write, "judge": judge, "answer": answer, "list": list_operators}[sys.argv[1]](*map(Path, sys.argv[2:]))
