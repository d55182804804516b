"""A program as a function of arrays that another system runs. Each gives a list, and needs a folder for its files."""

import ml_dtypes
import numpy as np
import pytest
from compare import listed

import xdsl_paddle as pdx


def on_paddle(program, folder, name="m"):
    paddle = pytest.importorskip("paddle")
    pdx.save(program, folder / f"{name}.json")
    layer = paddle.jit.load(str(folder.resolve() / name))

    def call(*arrays):
        # Paddle holds bfloat16 in NumPy as uint16.
        tensors = [paddle.to_tensor(np.array(x.view("u2") if x.dtype.name == "bfloat16" else x)) for x in arrays]
        results = [x.numpy() for x in listed(layer(*tensors))]
        assert [x.numpy().tobytes() for x in tensors] == [x.tobytes() for x in arrays]
        return [x.view(ml_dtypes.bfloat16) if x.dtype == np.uint16 else x for x in results]

    return call


def on_onnx_runtime(program, folder):
    pytest.importorskip("onnxruntime")
    import run_on_onnx

    return run_on_onnx.on_cpu(program, folder / "m.onnx")


def on_iree(program, folder):
    pytest.importorskip("iree.compiler")
    import run_on_iree

    return run_on_iree.on_cpu(pdx.decompose(program))
