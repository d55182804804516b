"""Programs whose meaning is easily lost on the way from Paddle: flags, writes, hooks, and sizes that decide a rank."""

import json
import operator

import numpy as np
import pytest
from live_paddle import assert_close, assert_matches_paddle, converted, eager, paddle
from support import random_arrays

import xdsl_paddle as pdx

nn, F = paddle.nn, paddle.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")
MATRIX, ROWS = pdx.InputSpec([None, None], "float64"), [pdx.InputSpec([None, 4])]


def saved(layer, shapes, folder, **options):
    paddle.jit.save(layer, str(folder / "m"), [paddle.static.InputSpec(shape) for shape in shapes], **options)
    return folder / "m.json"


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "eq"])
def test_a_number_on_either_side(name):
    function = getattr(operator, name)

    def both(x):
        return function(2.5, x), function(x, 0.75)

    program = converted(both, [MATRIX])
    for x in random_arrays((2, 3), (1, 4)):
        assert_close(program(x), [each.numpy() for each in both(paddle.to_tensor(x))])


def test_uint8_wraps_around():
    def function(x):
        return -x, x - 3, 2 - x, x.sum(), x << x, 200 >> x

    x = np.array([200, 100, 1], "uint8")
    program = converted(function, [pdx.InputSpec([None], "uint8")])
    assert_close(program(x), [each.numpy() for each in function(paddle.to_tensor(x))])


def test_a_last_scale_is_kept_and_no_grad_around_the_call_changes_nothing():
    with paddle.no_grad():
        program = converted(lambda x: x * x + 1, [MATRIX])
    x = np.array([[1.0, 3.0]])
    assert_close(pdx.vjp(program)(x, np.ones_like(x)), [x * x + 1, 2 * x])


def test_each_result_can_stop_its_gradient():
    def function(x):
        first, second = x.unbind(1)
        second.stop_gradient = True
        with paddle.no_grad():
            rows, _ = paddle.meshgrid(first, first)
            joined = paddle.concat([first, first])
        leaf = x.detach()
        leaf.stop_gradient = False
        return first * second + rows * first + joined.sum() * first + leaf[:, 0] * first

    assert_matches_paddle(function, [pdx.InputSpec([None, 2], "float64")], random_arrays((3, 2)))


def test_a_file_saved_under_no_grad_warns(tmp_path):
    class Frozen(nn.Layer):
        def forward(self, x):
            with paddle.no_grad():
                return x.tanh()

    with pytest.warns(UserWarning, match="every gradient is zero.*no_grad"):
        pdx.vjp(pdx.load(saved(Frozen(), [[None, 4]], tmp_path)))


@pytest.mark.parametrize(("size", "kernel", "stride", "padding"), [(2, 3, 2, 0), (2, 5, 4, 1), (1, 2, 2, 0)])
def test_a_window_that_hangs_over_its_image(size, kernel, stride, padding):
    def function(x):
        return (
            F.max_pool2d(x, kernel, stride, padding),
            F.avg_pool2d(x, kernel, stride, padding),
            F.conv2d(x, paddle.ones([1, 1, kernel, kernel], "float64"), None, stride, padding),
        )

    spec = pdx.InputSpec([1, 1, None, None], "float64")
    assert_matches_paddle(function, [spec], *([x] for x in random_arrays((1, 1, size, size), (1, 1, 7, size))))


def test_sizes_stay_short_through_many_poolings():
    program = converted(nn.Sequential(*(nn.MaxPool2D(2) for _ in range(6))), [pdx.InputSpec([1, 1, None, None])])
    (x,) = random_arrays((1, 1, 40, 5), dtype="float32")
    assert_close(pdx.compile(program)(x), [x[..., :32, :4].max(keepdims=True)])


@pytest.mark.parametrize("hook", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_weight_that_a_hook_computes(hook, tmp_path):
    paddle.seed(0)
    model = nn.Sequential(hook(nn.Linear(4, 3)))
    assert_matches_paddle(model, ROWS, random_arrays((2, 4), dtype="float32"))
    assert sorted(converted(model, ROWS).trainable) == sorted(p.name for p in model.parameters() if p.trainable)
    with pytest.warns(UserWarning, match="convert the layer with pdx.from_paddle"):
        pdx.load(saved(model, [[None, 4]], tmp_path))


class Remembers(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.utils.spectral_norm(nn.Linear(4, 4))
        for name in ("last", "count", "marks"):
            self.register_buffer(name, paddle.ones([4]))

    def forward(self, x):
        before = self.last
        self.last = x.mean(0)
        self.count += 1
        self.marks[1] = 5
        return self.linear(x) * before + self.last * self.count


def test_buffers_that_forward_changes_are_updates():
    paddle.seed(0)
    layer, (x,) = Remembers(), random_arrays((3, 4), dtype="float32")
    program = converted(layer, ROWS, training=True)
    names = {tensor.name: name for name, tensor in layer.state_dict().items()}
    cotangents, (out, *gradients) = eager(layer, [x], program.trainable)
    state = [layer.state_dict()[names[name]].numpy() for name in program.updates.values()]
    assert len(state) == 5
    assert_close(pdx.vjp(program)(x, *cotangents), [out, *state, *gradients])


def test_batch_norm_updates_its_statistics_in_a_program_that_paddle_differentiated(tmp_path):
    with (
        paddle.pir_utils.IrGuard(),
        paddle.static.program_guard(main := paddle.static.Program(), paddle.static.Program()),
    ):
        x = paddle.static.data("x", [-1, 2])
        x.stop_gradient = False
        (dx,) = paddle.static.gradients(nn.BatchNorm1D(2, momentum=0.5)(x).tanh().sum(), x)
        paddle._pir_ops.fetch(dx, "dx", 0)
        paddle.base.core.serialize_pir_program(main, str(tmp_path / "m.json"))
    program = pdx.load(tmp_path / "m.json")
    program.parameters = {weight.name: np.ones(2, "float32") for weight in program.signature.weights}
    (x,) = random_arrays((5, 2), dtype="float32")
    assert_close(program(x)[1:], [(1 + x.mean(0)) / 2, (1 + x.var(0)) / 2])


class TwoMethods(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.unused = nn.Linear(4, 3), nn.Linear(4, 3), nn.Linear(4, 5)

    @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([None, 4])], full_graph=True)
    def forward(self, x):
        self.unused(x)
        return self.second(x)

    @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([None, 4])], full_graph=True)
    def other(self, x):
        return self.first(x)


def test_combined_weights(tmp_path):
    layer, (x,) = TwoMethods(), random_arrays((2, 4), dtype="float32")
    paddle.jit.save(layer, str(tmp_path / "m"), combine_params=True)
    assert_close(pdx.load(tmp_path / "m.json")(x), [layer.second(paddle.to_tensor(x)).numpy()])
    (tmp_path / "m.other.json").unlink()
    with pytest.raises(pdx.Error, match="several could be linear"):
        pdx.load(tmp_path / "m.json")


def test_squeeze_checks_the_rank_that_was_saved():
    program = converted(paddle.squeeze, [pdx.InputSpec([None, 1, 3])])
    assert program(np.ones((2, 1, 3), "float32")).shape == (2, 3)
    with pytest.raises(pdx.Error, match="squeeze"):
        program(np.ones((1, 1, 3), "float32"))


def test_an_assertion_is_checked():
    def root(x):
        paddle.static.nn.control_flow.Assert(x.min() > 0)
        return x.sqrt()

    program = converted(root, ROWS)
    for each in (program, pdx.compile(program)):
        assert_close(each(np.full((1, 4), 4, "float32")), [np.full((1, 4), 2, "float32")])
        with pytest.raises(pdx.Error):
            each(np.zeros((1, 4), "float32"))


def edited(file, change):
    document = json.loads(file.read_text())
    change({op["#"]: op for op in document["program"]["regions"][0]["blocks"][0]["ops"]})
    file.write_text(json.dumps(document))
    return file


def test_the_depth_of_an_index_is_taken_from_the_rank_of_the_result(tmp_path):
    def pick(x, index):
        return paddle.gather_nd(x, index.astype("int64"))

    def forget_depth(ops):
        for name in ("1.data", "1.cast"):
            ops[name]["O"][0]["TT"]["D"][1] = [-1, -1]

    program = pdx.load(edited(saved(pick, [[4, 5, 6], [None, 2]], tmp_path), forget_depth))
    (x,) = random_arrays((4, 5, 6), dtype="float32")
    assert_close(program(x, np.array([[3, 1]], "float32")), [x[3, 1][None]])
    with pytest.raises(pdx.Error, match="index"):
        program(x, np.zeros((2, 3), "float32"))


def test_static_sizes_are_held_against_the_file(tmp_path):
    def widen(ops):
        ops["1.matmul"]["O"][0]["TT"]["D"][1] = [-1, 7]

    with pytest.raises(pdx.Error, match=r"its result is float32\[input.0, 3\], but the file says float32\[\?, 7\]"):
        pdx.load(edited(saved(nn.Linear(4, 3), [[None, 4]], tmp_path), widen))


def test_the_int32_cumsum_of_paddle_3_0(tmp_path):
    def running(x):
        return x.astype("int32").cumsum(0)

    def narrow(ops):
        for name in ("1.cumsum", "1.fetch"):
            ops[name]["O"][0]["TT"]["D"][0]["#"] = "0.t_i32"

    program = pdx.load(edited(saved(running, [[None]], tmp_path), narrow))
    assert_close(program(np.array([1, 2, 3], "float32")), [np.array([1, 3, 6], "int32")])
