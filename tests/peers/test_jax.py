"""`to_jax`, the jax back end, and `.stablehlo` files."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from compare import assert_close, listed
from recorded import find_cases
from support import CONFORMANCE, MLP, ROOT, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.checker.kit.samples import SAMPLES
from xdsl_paddle.checker.kit.vectors import vectors

jax = pytest.importorskip("jax")
import run_on_jax  # noqa: E402
from jax.sharding import Mesh, NamedSharding  # noqa: E402
from jax.sharding import PartitionSpec as P  # noqa: E402

CASES = [*find_cases([CONFORMANCE / "control_flow"])[::2], *find_cases([CONFORMANCE / "science"])[::5]]
IMAGES, FILTER, TABLE = random_arrays((8, 2, 6, 6), (4, 1, 3, 3), (5, 4), dtype="float32")
LABELS = np.arange(8) % 5
WEIGHTED = """
func.func @main(%f: tensor<4x1x3x3xf32> {pd.role = "parameter"}, %t: tensor<5x4xf32> {pd.role = "parameter"})
    -> (tensor<4x1x3x3xf32>, tensor<5x4xf32>) { func.return %f, %t : tensor<4x1x3x3xf32>, tensor<5x4xf32> }
"""


def network(dropout=0.0):
    """A convolution, pooling, a gather, a loop and a branch."""
    weights = pdx.parse(WEIGHTED, {"f": FILTER - 1, "t": TABLE})

    def loss(x, labels):
        filter, table = weights(seed=ops.seed_of_call())
        h = ops.pool2d(ops.tanh(ops.conv2d(x, filter, paddings=[1, 1], groups=2)), [2, 2], [2, 2]).mean([2, 3])
        h, _ = ops.scan(lambda carry, _: (ops.sin(carry + h), None), ops.full(h.shape, 0.0), ops.arange(0, 3))
        h = ops.cond(table.sum() > 0, lambda: h * ops.embedding(labels, table), lambda: ops.full(h.shape, 0.0))
        return ((ops.dropout(h, dropout)[0] if dropout else h) ** 2).mean()

    return pdx.trace(loss, [pdx.InputSpec(["batch", 2, 6, 6]), pdx.InputSpec(["batch"], "int64")])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_recorded_cases(case):
    if case.name in run_on_jax.KNOWN_FAILURES:
        with pytest.raises(pdx.Error, match="a size that depends on data"):
            run_on_jax.check(case)
    else:
        run_on_jax.check(case)


def has_subnormals(vector):
    arrays = [x for x in (*vector.inputs, *vector.expected) if x.dtype.kind == "f"]
    return any(((x != 0) & (abs(x) < np.finfo(x.dtype).tiny)).any() for x in arrays)


@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - {"pd.nonzero"})[::2])
def test_the_kit(name):
    """Half of the ops, since XLA is slow to compile. It flushes subnormal numbers, so no vector may hold one."""
    sample = SAMPLES[name][-1]
    module = sample.program(np.dtype("float32" if sample.takes(np.dtype("float32")) else "int64"))
    function = jax.jit(pdx.to_jax(pdx.Program(module)))
    with jax.enable_x64(True):
        for vector in vectors(module, 2, 0):
            if not has_subnormals(vector):
                assert not vector.fault(list(map(np.asarray, function({}, 0, *vector.inputs))))


@pytest.mark.parametrize("x64", [False, True])
def test_the_interpreters_numbers_with_x64_off_and_on(x64):
    program = pdx.value_and_grad(network(0.3))
    with jax.enable_x64(x64):
        results = jax.jit(pdx.to_jax(program))(program.parameters, 5, IMAGES, LABELS)
    assert_close(results, program(IMAGES, LABELS, seed=5), 1e-4, 1e-6)


def test_bfloat16_products_may_use_the_accelerators_fast_units():
    shapes = (2, 2, 6, 6), (3, 2, 3, 3), (48, 5)
    program = pdx.vjp(traced(lambda x, w, v: ops.conv2d(x, w).reshape([2, 48]) @ v, *shapes, dtype="float32"))
    arrays = random_arrays(*shapes, (2, 5), dtype="float32")
    for precision in ("float32", "bfloat16"):
        fast = pdx.compile(program, backend="jax", precision=precision)
        lines = jax.jit(pdx.to_jax(fast)).lower({}, 0, *arrays).as_text().splitlines()
        products = [line for line in lines if "dot_general" in line or "stablehlo.convolution" in line]
        assert len(products) == 6 and all(("HIGHEST" in line) == (precision == "float32") for line in products)
        assert all(("bf16" in line) == (precision == "bfloat16") for line in products if "dot_general" in line)
        assert_close(fast(*arrays), pdx.decompose(program, precision=precision)(*arrays), 1e-5)


def test_a_size_from_data_is_refused_by_name():
    function = pdx.to_jax(traced(lambda x: ops.masked_select(x, x > 0), [None], dtype="float32"))
    with pytest.raises(pdx.Error, match="masked_select has a size that depends on data"):
        jax.jit(function)({}, 0, np.ones(3, "float32"))


def test_a_sharded_batch_and_sharded_weights():
    program = pdx.grad(network(0.3), ["f", "t"])
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("batch", "model"))
    weights = jax.device_put(
        program.parameters, {"f": NamedSharding(mesh, P("model")), "t": NamedSharding(mesh, P(None, "model"))}
    )
    inputs = jax.device_put([IMAGES, LABELS], NamedSharding(mesh, P("batch")))
    assert_close(jax.jit(pdx.to_jax(program))(weights, 5, *inputs), program(IMAGES, LABELS, seed=5), 1e-4, 1e-6)


def test_under_shard_map_each_device_has_its_own_gradient():
    program = pdx.grad(network(), ["f", "t"])
    function = pdx.to_jax(program)

    @jax.shard_map(
        mesh=Mesh(np.array(jax.devices()), ("batch",)), in_specs=(P(), P("batch"), P("batch")), out_specs=P()
    )
    def gradients(weights, x, labels):
        return jax.lax.pmean(function(weights, 0, x, labels), "batch")

    assert_close(jax.jit(gradients)(program.parameters, IMAGES, LABELS), program(IMAGES, LABELS), 1e-4, 1e-6)


def test_steps_on_four_devices_follow_the_interpreter():
    reference = pdx.minimize(network(0.3), pdx.Momentum(0.1), clip_norm=1.0)
    train = pdx.compile(copy.deepcopy(reference), backend="jax", devices=jax.devices())
    for size in (8, 8, 3, 8):  # the devices cannot share 3 evenly
        assert_close(train.step(IMAGES[:size], LABELS[:size]), reference.step(IMAGES[:size], LABELS[:size]), 1e-4)
        for program in (train, reference):
            program.parameters["t"][0] += 1
    for parameters in (train.parameters, pickle.loads(pickle.dumps(train)).parameters):
        assert_close(list(parameters.values()), list(reference.parameters.values()), 1e-4, 1e-6)


def test_a_step_that_fails_names_the_op_and_keeps_the_weights():
    train = pdx.compile(pdx.minimize(network(), pdx.SGD(0.1)), backend="jax")
    train.step(IMAGES, LABELS)
    expected = train(IMAGES, LABELS)
    with pytest.raises(pdx.Error, match=r"embedding.*index 5 is out of range"):
        train.step(IMAGES, LABELS + 5)
    assert_close(train(IMAGES, LABELS), expected)


def test_a_stablehlo_file_serves_every_batch_and_platform(tmp_path):
    train = pdx.minimize(network(0.3), pdx.SGD(0.1))
    pdx.save(train, tmp_path / "step.stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "step.stablehlo").read_bytes()))
    assert {"cpu", "cuda", "tpu"} <= set(exported.platforms)
    assert "stablehlo.convolution" in exported.mlir_module() and "f64" not in exported.mlir_module()
    weights = dict(np.load(tmp_path / "step.stablehlo.npz"))
    for size in (1, 8):
        results = exported.call(weights, 5, IMAGES[:size], LABELS[:size])
        assert_close(results, train(IMAGES[:size], LABELS[:size], seed=5), 1e-4, 1e-6)


def test_symbolic_dims_may_broadcast(tmp_path):
    program = pdx.vjp(traced(lambda x, y: x[1:] * y, [None, None], [None], dtype="float32"))
    pdx.save(program, tmp_path / "m.stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "m.stablehlo").read_bytes()))
    for widths in ((3, 3), (1, 3), (3, 1)):
        arrays = random_arrays((3, widths[0]), (widths[1],), (2, 3), dtype="float32")
        assert_close(exported.call({}, 0, *arrays), listed(program(*arrays)), 1e-6)


def test_an_image_of_symbolic_sizes(tmp_path):
    def model(x, w):
        pooled = ops.pool2d(ops.conv2d(x, w, [2, 2], [1, 1]), [2, 2], [2, 2])
        return ops.conv2d_transpose(pooled, w, [2, 2]).reshape([x.shape[0], -1])

    forward = traced(model, ["b", 2, "h", "w"], [3, 2, 3, 3], dtype="float32")
    pdx.save(pdx.vjp(forward), tmp_path / "m.stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "m.stablehlo").read_bytes()))
    for shape in ((1, 2, 9, 12), (2, 2, 2, 5)):
        arrays = random_arrays(shape, (3, 2, 3, 3), dtype="float32")
        arrays.append(forward(*arrays))
        assert_close(exported.call({}, 0, *arrays), pdx.vjp(forward)(*arrays), 1e-5)


def test_the_command_writes_a_step(tmp_path):
    from click.testing import CliRunner

    from xdsl_paddle.api.cli import main

    net = pdx.load(MLP)
    pdx.save(pdx.trace(lambda x: (net(x) ** 2).mean(), [pdx.InputSpec([None, 4])]), loss := tmp_path / "loss.mlir")
    arguments = [
        "grad",
        str(loss),
        "--optimizer",
        "momentum",
        "--learning-rate",
        "0.5",
        "-o",
        str(tmp_path / "m.stablehlo"),
    ]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert np.load(tmp_path / "m.stablehlo.npz")["learning_rate"] == 0.5


def test_two_processes():
    script = ROOT / "examples" / "train_on_two_processes.py"
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=200)
    assert printed.returncode == 0, printed.stderr
    assert printed.stdout.count("of 2: the loss is") == 2
