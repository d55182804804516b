"""Paddle's own training programs: optimizers, the two halves of its `to_static`, and grad ops of higher order."""

from contextlib import contextmanager

import numpy as np
import pytest
from click.testing import CliRunner
from live_paddle import assert_close, converted, paddle
from support import random_arrays

import xdsl_paddle as pdx
from xdsl_paddle.api.cli import main as command

nn, F = paddle.nn, paddle.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


@contextmanager
def static_programs():
    paddle.seed(0)
    with paddle.pir_utils.IrGuard(), paddle.static.scope_guard(paddle.static.Scope()):
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            yield main, startup


OPTIMIZERS = {
    "SGD": {"grad_clip": nn.ClipGradByNorm(0.1), "weight_decay": 0.1},
    "Momentum": {"use_nesterov": True, "weight_decay": 0.1},
    "Adam": {"amsgrad": True, "beta2": 0.5},
    "AdamW": {"weight_decay": 0.3, "grad_clip": nn.ClipGradByGlobalNorm(0.1)},
    "Adagrad": {},
    "Adadelta": {},
    "Adamax": {},
    "RMSProp": {"centered": True, "momentum": 0.5},
    "Lamb": {},
    "NAdam": {},
    "RAdam": {"beta2": 0.9},
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_static_program_trains_as_in_paddles_executor(name):
    with static_programs() as (main, startup):
        model = nn.Sequential(nn.Linear(3, 4, bias_attr=False), nn.BatchNorm1D(4), nn.Tanh(), nn.Linear(4, 1))
        loss = (model(paddle.static.data("x", [-1, 3])) - 1).square().mean()
        getattr(paddle.optimizer, name)(0.05, **OPTIMIZERS[name]).minimize(loss)
        executor = paddle.static.Executor()
        executor.run(startup)
        program = pdx.from_paddle(main)
        for x in random_arrays(*[(5, 3), (6, 3)] * 4, dtype="float32"):
            results = program(x)
            program.parameters.update({name: results[place] for place, name in program.updates.items()})
            assert_close(results[0], executor.run(main, {"x": x}, [loss]))
        theirs = pdx.from_paddle(main).parameters
    assert_close(list(program.parameters.values()), list(theirs.values()))


@pytest.mark.parametrize("saves_a_value", [False, True])
def test_paddles_backward_pass_through_a_branch(saves_a_value):
    with static_programs() as (main, _):
        x = paddle.static.data("x", [2])
        x.stop_gradient = False
        y = paddle.static.nn.cond(x.sum() > 0, lambda: x.sin().sin() if saves_a_value else x.sin(), x.cos)
        gradients = paddle.static.gradients(y.sum(), x)
    if saves_a_value:
        with pytest.raises(pdx.Error, match="use vjp on the forward program"):
            pdx.from_paddle(main, outputs=gradients)
    else:
        ones = np.ones(2, "float32")
        assert_close(pdx.from_paddle(main, outputs=gradients)(ones), [np.cos(ones)])


def halves(layer, x):
    static = paddle.jit.to_static(layer, full_graph=True, backend=None)
    programs = static.forward.get_concrete_program(x)[1].train_program
    return programs.forward_program, programs.backward_program


def output_names(program):
    return [op.attrs()["output_name"] for op in program.global_block().ops if op.name() == "builtin.shadow_output"]


class Rearranges(nn.Layer):
    def forward(self, x):
        first, second = paddle.concat([x, x * x], -1).split(2, 2)
        return (first.mean([0, -1]) + second.sum([-1, 0]).unsqueeze(0)).max(1).reshape([1, 1, 1, 1]) * x.cumsum(1)


@pytest.mark.parametrize("route", ["printed", "live"])
def test_the_halves_of_paddles_to_static(route, tmp_path):
    paddle.seed(0)
    layer = nn.Sequential(
        nn.Conv2D(2, 3, 2), nn.BatchNorm2D(3), nn.ReLU(), nn.MaxPool2D(2), nn.LayerNorm(2), nn.Softmax(), Rearranges()
    )
    x, g = paddle.randn([4, 2, 5, 5]), paddle.randn([4, 3, 2, 2])
    x.stop_gradient = False
    known = {p.name: p.numpy() for p in layer.parameters()} | {"output_grad_0": g.numpy()}
    expected = [y := layer(x), *paddle.grad(y, x, g)]
    for half in halves(layer, x):
        program = pdx.parse(str(half)) if route == "printed" else pdx.from_paddle(half)
        program.parameters = {weight.name: known[weight.name] for weight in program.signature.weights}
        known.setdefault(program.input_names[0], x.numpy())
        known |= zip(output_names(half), program(*map(known.get, program.input_names)), strict=False)
    assert_close([known["output_0"], known["input_grad_0"]], [each.numpy() for each in expected])


def test_a_backward_program_as_json(tmp_path):
    layer, x, g = (
        nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1D(3), nn.Tanh()),
        paddle.randn([4, 2]),
        paddle.randn([4, 3]),
    )
    forward, backward = halves(layer, x)
    for name, half in (("forward", forward), ("backward", backward)):
        paddle.base.core.serialize_pir_program(half, str(tmp_path / f"{name}.json"))
    first, second = pdx.load(tmp_path / "forward.json"), pdx.load(tmp_path / "backward.json")
    first.parameters = {p.name: p.numpy() for p in layer.parameters()}
    known = first.parameters | {first.input_names[0]: x.numpy(), "output_grad_0": g.numpy()}
    known |= zip(output_names(forward), first(x.numpy()), strict=False)
    names = list(backward.global_block().kwargs())
    gradients = second(*(known[names[int(name.removeprefix("kwarg"))]] for name in second.input_names))
    trainable = sorted((p for p in layer.parameters() if p.trainable), key=lambda p: p.name)
    assert_close(gradients, [each.numpy() for each in paddle.grad(layer(x), trainable, g)])


def vector(y):
    return y[0, :, 0, 0]


UNARY = "abs sin cos tanh log sqrt rsqrt square"
ACTIVATIONS = "sigmoid relu leaky_relu elu celu softplus"
SECOND_ORDER = {
    **{name: lambda x, y, name=name: getattr(paddle, name)(x) for name in UNARY.split()},
    **{name: lambda x, y, name=name: getattr(F, name)(x - 1) for name in ACTIVATIONS.split()},
    **{
        name: lambda x, y, name=name: getattr(paddle, name)(x, y[0])
        for name in ("add", "subtract", "multiply", "divide")
    },
    "matmul": lambda x, y: paddle.matmul(x, y[0], transpose_y=True),
    "pow": lambda x, y: paddle._C_ops.pow(x, 3.0),
    "conv2d": F.conv2d,
    "conv3d": lambda x, y: F.conv3d(x[None], y[None]),
    "pool2d": lambda x, y: F.avg_pool2d(x, 2) + F.max_pool2d(y, 2),
    "clip": lambda x, y: x.clip(0.8, 1.2),
    "pad": lambda x, y: F.pad(x, [1] * 8),
    "pad3d": lambda x, y: F.pad(x, [1] * 4, "reflect"),
    "reshape": lambda x, y: x.reshape([-1]),
    "batch_norm": lambda x, y: F.batch_norm(x, paddle.ones([2]), paddle.ones([2]), vector(y), vector(y), True) * y,
    "instance_norm": lambda x, y: F.instance_norm(x, weight=vector(y), bias=vector(y)) * y,
}
THIRD_ORDER = ["sin", "cos", "tanh", "sigmoid", "add", "multiply", "matmul", "pow"]


@pytest.mark.parametrize(
    ("name", "order"), [*((name, 2) for name in SECOND_ORDER), *((name, 3) for name in THIRD_ORDER)]
)
def test_grad_ops_of_higher_order(name, order):
    """Against our own repeated differentiation of the forward op, which the recorded cases hold to Paddle's."""
    function, shape = SECOND_ORDER[name], [2, 2, 2, 2]
    with static_programs() as (main, _):
        inputs = [paddle.static.data(key, shape) for key in "xy"]
        for each in inputs:
            each.stop_gradient = False
        results = [function(*inputs)]
        for _ in range(order):
            found = paddle.autograd.ir_backward.grad(
                [y * y for y in results], inputs, create_graph=True, allow_unused=True
            )
            results = [each for each in found if each is not None]
        program = pdx.from_paddle(main, outputs=results)
    names = [op.name().replace("grad_grad", "double_grad") for op in main.global_block().ops]
    assert f"pd_op.{name}_{'double' if order == 2 else 'triple'}_grad" in names

    def called(x, y):
        return function(x, y)

    forward = converted(called, [pdx.InputSpec(shape)] * 2, training=True)

    def squares(inner):
        return lambda x, y: sum((each * each).sum() for each in inner(x, y))

    def derivative(x, y):
        return [forward(x, y)]

    for _ in range(order):
        derivative = pdx.grad(squares(derivative), (0, 1))
    arrays = random_arrays(shape, shape, dtype="float32")
    expected = pdx.trace(derivative, [pdx.InputSpec(shape)] * 2)(*arrays)
    assert_close(program(*arrays), list(expected[: len(results)]))


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.norm = nn.Linear(3, 2), nn.BatchNorm1D(2)

    def forward(self, x):
        return self.norm(self.fc(x)).sum()


def test_weights_answer_to_the_layers_names():
    net, x = Net(), np.ones((4, 3), "float32")
    program = converted(net, [pdx.InputSpec([None, 3])])
    assert program.parameters["fc.weight"] is program.parameters[net.fc.weight.name]
    assert "norm._mean" in program.parameters
    gradient = pdx.compile(pdx.grad(program, ["fc.bias", "norm.bias"]))
    gradient.parameters["norm.weight"] = np.array([2, 3], "float32")
    assert_close(gradient(x), [np.array([8, 12], "float32"), np.array([4, 4], "float32")])
    gradient.parameters = {name: value.numpy() for name, value in net.state_dict().items()}
    assert_close(gradient(x), [np.array([4, 4], "float32")] * 2)


def test_a_users_op_on_the_command_line(tmp_path):
    paddle.jit.save(Net(), str(tmp_path / "m"), [paddle.static.InputSpec([None, 3])])
    model = tmp_path / "m.json"
    model.write_text(model.read_text().replace('"1.matmul"', '"3.product"'))
    refusal = CliRunner().invoke(command, ["check", str(model)]).output
    assert "`def product(x0, x1, transpose_x=False, transpose_y=False)`" in refusal
    (tmp_path / "mine.py").write_text("def product(x, y, transpose_x, transpose_y):\n    return x @ y\n")
    assert CliRunner().invoke(command, ["check", str(model), "--ops", str(tmp_path / "mine.py")]).exit_code == 0
    with pytest.raises(pdx.Error, match=r"does not fit .*transpose_x"):
        pdx.load(model, ops={"product": lambda x, y: x @ y})


def test_check_draws_the_weights_that_are_missing(tmp_path):
    paddle.jit.save(Net(), str(tmp_path / "m"), [paddle.static.InputSpec([None, 3])])
    (tmp_path / "m.pdiparams").unlink()
    program = pdx.load(tmp_path / "m.json")
    assert pdx.check(program, against=pdx.decompose(program))
    assert not pdx.check(program, against=pdx.parse(str(program).replace("pd.add", "pd.subtract")))


def test_a_prefix_goes_before_a_layers_own_names_too():
    layer = paddle.nn.Linear(3, 2)
    program = pdx.from_paddle(layer, [pdx.InputSpec([None, 3])]).with_prefix("teacher.")
    assert np.array_equal(program.parameters["teacher.weight"], layer.weight.numpy())


def test_a_static_program_follows_its_scheduler():
    with (
        paddle.pir_utils.IrGuard(),
        paddle.static.program_guard(main := paddle.static.Program(), start := paddle.static.Program()),
    ):
        loss = (paddle.nn.Linear(3, 1)(paddle.static.data("x", [-1, 3])) - 1).square().mean()
        schedule = paddle.optimizer.lr.LinearWarmup(0.1, 4, 0.0, 0.1)
        paddle.optimizer.SGD(schedule).minimize(loss)
        executor, x = paddle.static.Executor(), np.ones((2, 3), "float32")
        executor.run(start)
        program = pdx.compile(pdx.from_paddle(main))
        for _ in range(6):
            results = program(x)
            program.parameters.update({name: results[place] for place, name in program.updates.items()})
            assert_close(results[0], executor.run(main, feed={"x": x}, fetch_list=[loss])[0], 1e-4)
            schedule.step()
