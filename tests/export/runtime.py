"""A user's program, in a Python that has only NumPy and onnxruntime.

In the folder that it is given, it runs model.onnx on steps.npz, and writes the outputs for each
batch size.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np

BATCH_SIZES = (7, 64, 1000)


def dtype_of(port):
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(name, name)


def call(session, inputs):
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def joined(batches):
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def one_by_one(session, steps):
    """The inputs of all steps, among them the states that the model gave, and their outputs."""
    ports = session.get_inputs()
    given = {p.name: steps[p.name].astype(dtype_of(p)) for p in ports if p.name in steps}
    zeros = {p.name: np.zeros([1, *p.shape[1:]], dtype_of(p)) for p in ports if p.name not in steps}
    assert all(name.startswith("state") for name in zeros), list(zeros)
    inputs, outputs = [], []
    for step, is_first in enumerate(steps["is_first"]):
        state = zeros if is_first else {name: outputs[-1][f"next_{name}"] for name in zeros}
        inputs.append({name: values[step : step + 1] for name, values in given.items()} | state)
        outputs.append(call(session, inputs[-1]))
    return joined(inputs), joined(outputs)


def play(folder):
    import onnxruntime  # The quick tests import this file, and lack the package.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    steps = dict(np.load(folder / "steps.npz"))
    inputs, outputs = one_by_one(session, steps)
    np.savez(folder / "actions-1.npz", **outputs)
    for size in BATCH_SIZES:
        starts = range(0, len(steps["is_first"]), size)
        batches = [{name: x[i : i + size] for name, x in inputs.items()} for i in starts]
        np.savez(folder / f"actions-{size}.npz", **joined([call(session, x) for x in batches]))


if __name__ == "__main__":
    assert not any(map(importlib.util.find_spec, ["jax", "jaxlib", "acmelite", "onnx"]))
    play(Path(sys.argv[1]))
