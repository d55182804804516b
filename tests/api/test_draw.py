import re
import shutil
from functools import reduce
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from support import MLP, ROOT, lowered, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.api.cli import main
from xdsl_paddle.formats.dot import BACKWARD

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture
def dot(tmp_path):
    return lambda program: pdx.draw(program, tmp_path / "g.dot") or (tmp_path / "g.dot").read_text()


def labels(text, having):
    return sorted(re.search(r'label="([^"\\]*)', line)[1] for line in text.splitlines() if having in line)


def svg_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_shapes_passes_saved_values_and_origins(dot):
    text = dot(lowered(traced(ops.softmax, ["n", 3], dtype="float32")))
    assert labels(text, "subgraph") == ["softmax", "softmax_grad"]
    assert labels(text, BACKWARD) == ["gradient of x0", "multiply", "multiply", "out0_grad", "subtract", "sum"]
    assert labels(text, "class=saved") == ["divide"]
    assert {label.split(": ")[-1].strip() for label in labels(text, "->")} == {"[n, 3]", "[n, 1]"}


def test_sizes_and_scalars_are_written_into_their_users(dot):
    text = dot(pdx.decompose(traced(lambda x: ops.flatten(x, 0, 1) * 0.5, ["a", "b", "c"])))
    assert labels(text, "shape=box, fill") == ["multiply", "reshape"]
    assert r"reshape\nshape = [a*b, c]" in text and r"multiply\ny = 0.5" in text and "float64[a*b, c]" in text


def test_programs_that_mark_no_gradients_or_no_outputs(dot):
    loss = traced(lambda x: ops.sum(ops.exp(x)), [None])
    assert labels(dot(pdx.grad(loss)), BACKWARD) == ["exp_grad", "gradient of x0", "sum_grad"]
    forward, _ = pdx.split(pdx.vjp(loss))
    assert labels(dot(forward), "class=saved") == ["x0"]


def test_a_value_from_far_away_is_named_again(dot):
    text = dot(traced(lambda x: reduce(lambda y, _: ops.sin(y), range(40), first := ops.exp(x)) + first, [2]))
    assert (labels(text, "shape=cds"), labels(text, '"exp')) == (["#1"], ["exp #1"])


@needs_graphviz
def test_names_stay_plain_text():
    name = '"]; x -> y \\N &lt; <b>é'
    assert name in svg_texts(traced(ops.exp, pdx.InputSpec([2], "float32", name))._repr_svg_())


@needs_graphviz
def test_the_command_draws_a_transformer(tmp_path):
    words = ["draw", ROOT / "examples" / "transformer.json", "--grad", "--decompose", "-o", tmp_path / "g.svg"]
    assert CliRunner().invoke(main, list(map(str, words))).exit_code == 0
    assert "layer_norm_grad" in svg_texts((tmp_path / "g.svg").read_text())


def test_without_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert pdx.load(MLP)._repr_svg_() is None
    for name, reason in [("g.svg", "install Graphviz"), ("g.pdf", "must end in .dot")]:
        with pytest.raises(pdx.Error, match=reason):
            pdx.draw(pdx.load(MLP), tmp_path / name)
    assert not list(tmp_path.iterdir())


def looping():
    def step(h, x):
        return ops.cond(x.sum() > 0, lambda: ops.tanh(h + x), lambda: h), None

    return traced(lambda xs: ops.scan(step, xs[0], xs)[0], ["t", "n"])


def test_each_body_is_a_frame(dot):
    text = dot(looping())
    assert labels(text, "subgraph cluster_") == ["body of scan", "if_false of if", "if_true of if"]
    assert {"carried0", "row0", "captured0"} <= set(labels(text, "shape=ellipse")) and "tanh" in labels(
        text, "shape=box, fill"
    )
    assert "body of scan_grad" in labels(dot(pdx.vjp(looping())), "subgraph cluster_")


@needs_graphviz
def test_graphviz_lays_out_the_gradient_of_a_loop(tmp_path):
    pdx.draw(lowered(looping()), tmp_path / "g.svg")
    assert {"body of scan", "if_true of if", "tanh"} <= set(svg_texts((tmp_path / "g.svg").read_text()))
