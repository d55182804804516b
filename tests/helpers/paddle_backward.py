"""Saves a layer together with Paddle's own grad ops, and compares what that loads as with eager mode."""

from live_paddle import assert_close, eager, listed, paddle
from paddle_layers import draw, specs_of

import xdsl_paddle as pdx


class Backward(paddle.nn.Layer):
    """Gives the results of `vjp`. In a static graph, `grad` appends Paddle's grad ops."""

    def __init__(self, layer, parameters):
        super().__init__()
        self.layer, self.names = layer, parameters

    def forward(self, inputs, cotangents):
        return _with_gradients(self.layer, self.names, inputs, cotangents)


@paddle.jit.not_to_static
def _with_gradients(layer, names, inputs, cotangents):
    outputs = listed(layer(*inputs))
    block = paddle.static.default_main_program().global_block()
    parameters = {op.attrs()["parameter_name"]: op.result(0) for op in block.ops if op.name() == "builtin.parameter"}
    targets = [x for x in inputs if paddle.is_floating_point(x)] + [parameters[name] for name in names]
    grads = paddle.autograd.ir_backward.grad(
        [y for y in outputs if paddle.is_floating_point(y)], targets, list(cotangents), allow_unused=True
    )
    grads = [paddle.zeros_like(x) if g is None else g for x, g in zip(targets, grads, strict=True)]
    return [
        *outputs,
        *grads,
        *map(paddle.assign, [*inputs, *cotangents]),
    ]  # Paddle refuses to save an input that is not used


def assert_backward_loads(layer, inputs, tmp_path, arrays=None):
    layer.eval()
    arrays = arrays or draw(inputs, "large")
    names = [weight.name for weight in layer.parameters() if not weight.stop_gradient]
    cotangents, expected = eager(layer, arrays, names)
    dynamic = any(None in spec.shape for spec in specs_of(inputs))
    specs = [
        [paddle.static.InputSpec(spec.shape, arrays[i].dtype, f"x{i}") for i, spec in enumerate(specs_of(inputs))],
        [
            paddle.static.InputSpec([None] * g.ndim if dynamic else g.shape, g.dtype, f"g{i}")
            for i, g in enumerate(cotangents)
        ],
    ]
    paddle.jit.save(paddle.jit.to_static(Backward(layer, names), specs, full_graph=True), str(tmp_path / "model"))
    program = pdx.load(tmp_path / "model.json")
    given = {spec.name: array for spec, array in zip(specs[0] + specs[1], arrays + cotangents, strict=True)}
    for form in (program, pdx.decompose(program)):
        assert_close(form(*(given[name] for name in program.input_names)), expected + arrays + cotangents)
