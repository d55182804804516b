"""The engines on an NVIDIA GPU. These need the CUDA builds of JAX and ONNX Runtime, and no Paddle.

XLA_PYTHON_CLIENT_PREALLOCATE=false pytest -n 12 tests/peers/test_gpu.py
"""

import copy

import numpy as np
import pytest
from compare import assert_close, listed
from recorded import find_cases
from support import CONFORMANCE, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.checker.kit.samples import SAMPLES
from xdsl_paddle.checker.kit.vectors import vectors

jax = pytest.importorskip("jax")
onnxruntime = pytest.importorskip("onnxruntime")
if "CUDAExecutionProvider" not in onnxruntime.get_available_providers() or jax.default_backend() != "gpu":
    pytest.skip("JAX and ONNX Runtime do not both have a GPU", allow_module_level=True)
import run_on_jax  # noqa: E402
from test_jax import IMAGES, LABELS, has_subnormals, network  # noqa: E402

DEVICES = {"jax": jax.devices("cuda")[0], "onnxruntime": "CUDAExecutionProvider"}
on_both = pytest.mark.parametrize("backend", DEVICES)


def on_gpu(backend, program, **options):
    return pdx.compile(program, backend=backend, devices=DEVICES[backend], **options)


@on_both
@pytest.mark.parametrize("case", find_cases([CONFORMANCE]), ids=lambda case: case.name)
def test_recorded_cases(case, backend):
    if backend == "jax" and case.name in run_on_jax.KNOWN_FAILURES:
        pytest.skip(run_on_jax.KNOWN_FAILURES[case.name])
    if backend == "onnxruntime" and any(op.name in pdx.LIBRARY_OPS for op in case.lowered.module.walk()):
        pytest.skip("ONNX has no library ops")
    fast = on_gpu(backend, case.gradient)
    for run in case.runs:
        case.compare(run, fast(*run.arguments))


@on_both
@pytest.mark.parametrize("name", sorted(pdx.PRIMITIVES))
def test_the_vectors_of_every_primitive(name, backend):
    if (backend, name) == ("jax", "pd.nonzero"):
        pytest.skip("its size depends on data")
    faults = []
    for sample in SAMPLES[name]:
        for dtype in filter(sample.takes, map(np.dtype, ["float32", "int64", "bool"])):
            fast = on_gpu(backend, pdx.Program(module := sample.program(dtype)))
            usual = [each for each in vectors(module, 2, 0) if not has_subnormals(each)]
            faults += [(each.fault(fast(*each.inputs)), each.inputs) for each in usual]
    assert faults and [pair for pair in faults if pair[0]] == []


@on_both
def test_steps_with_dropout_follow_the_interpreter(backend):
    reference = pdx.minimize(network(0.3), pdx.AdamW(0.01), clip_norm=1.0)
    train = on_gpu(backend, copy.deepcopy(reference))
    for size in (8, 3) * 10:
        assert_close(train.step(IMAGES[:size], LABELS[:size]), reference.step(IMAGES[:size], LABELS[:size]), 1e-4)
    assert_close(list(train.parameters.values()), list(reference.parameters.values()), 1e-4, 1e-6)


@on_both
def test_a_step_that_fails_names_the_op_and_keeps_the_weights(backend):
    train = on_gpu(backend, pdx.minimize(network(), pdx.SGD(0.1)))
    train.step(IMAGES, LABELS)
    expected = train(IMAGES, LABELS)
    with pytest.raises(pdx.Error, match=r"embedding.*index 5 is out of range"):
        train.step(IMAGES, LABELS + 5)
    assert_close(train(IMAGES, LABELS), expected, 1e-6, 1e-7)


@on_both
def test_an_integer_is_not_divided_by_zero(backend):
    divide = on_gpu(backend, traced(lambda x, y: x // y, [None], [None], dtype="int64"))
    with pytest.raises(pdx.Error, match="by zero"):
        divide(np.array([7, 7]), np.array([2, 0]))


@on_both
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_products_lose_nothing_to_tf32(backend, precision):
    shapes = (256, 256), (256, 256), (8, 64, 16, 16), (64, 64, 3, 3)
    program = pdx.vjp(traced(lambda a, b, x, w: (a @ b, ops.conv2d(x, w)), *shapes, dtype="float32"))
    arrays = random_arrays(*shapes, (256, 256), (8, 64, 14, 14), dtype="float32")
    expected = pdx.decompose(program, precision=precision)(*arrays)
    assert_close(on_gpu(backend, program, precision=precision)(*arrays), expected, 0, 1e-5, least_scale=1)


def test_a_stablehlo_file(tmp_path):
    train = pdx.minimize(network(0.3), pdx.SGD(0.1))
    pdx.save(train, tmp_path / "step.stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "step.stablehlo").read_bytes()))
    results = exported.call(dict(np.load(tmp_path / "step.stablehlo.npz")), 5, IMAGES, LABELS)
    assert results[0].device == DEVICES["jax"]
    assert_close(results, listed(train(IMAGES, LABELS, seed=5)), 1e-4, 1e-6)


def test_an_onnx_file_refuses_sizes_that_break_its_requirements(tmp_path):
    pdx.save(pdx.vjp(traced(lambda x, y: x * y, ["n"], ["n"], dtype="float32")), tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=[DEVICES["onnxruntime"]])
    names = [each.name for each in session.get_inputs()]
    with pytest.raises(Exception, match="must_meet_the_requirements"):
        session.run(None, dict(zip(names, random_arrays((3,), (1,), (3,), dtype="float32"), strict=True)))
