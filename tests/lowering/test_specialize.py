"""Fixed and bounded dims, and what a program costs at given sizes."""

import json
from itertools import combinations

import numpy as np
import pytest
from click.testing import CliRunner
from compare import assert_close
from support import MLP, lowered, op_names, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.api.cli import main


def test_fixed_sizes_leave_no_arithmetic_on_them():
    low = lowered(traced(lambda x, y: (x + y).reshape([2, -1]).mean(1), ["batch", "n"], ["m"]))
    fixed = pdx.specialize(low, {"batch": 4, "n": 3, "m": 1})
    assert "pd.shape" in op_names(low) and "pd.reduce_as" in op_names(low)
    assert "?" not in str(fixed) and "i64>" not in str(fixed) and "pd.reduce_as" not in op_names(fixed)
    x, y, g = random_arrays((4, 3), (1,), (2,))
    assert_close(
        fixed(x, y, g),
        [(x + y).reshape(2, 6).mean(1), np.repeat(g / 6, 6).reshape(4, 3), g.sum(keepdims=True)],
        rtol=1e-12,
    )
    with pytest.raises(pdx.Error, match=r"float64\[4, 3\] is given float64\[2, 3\]"):
        fixed(x[:2], y, g)


def test_proofs_use_bounds_and_calls_check_them():
    program = traced(lambda x, y: (x * y)[:8], ["n"], ["m"])
    low = lowered(pdx.specialize(program, {"n": (2, 8), "m": range(2, 9)}))
    assert op_names(low) == ["pd.multiply"] * 3
    for size, cause in [(1, "needs 2 to be at most"), (9, "to be at most 8")]:
        with pytest.raises(pdx.Error, match=cause):
            pdx.parse(str(low))(*random_arrays((size,), (size,), (size,)))


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"k": 4}, "no dim named 'k'; the choices are m, n"),
        ({"n": -1}, "must be a size"),
        ({"n": 2.5}, "must be a size"),
        ({"n": (5, 3)}, "must be a size"),
        ({"n": 2, "m": 3}, "which these sizes break"),
        ([4], "must map"),
    ],
)
def test_bad_sizes(sizes, cause):
    with pytest.raises(pdx.Error, match=cause):
        pdx.specialize(traced(ops.add, ["n"], ["m"]), sizes)


def test_the_cost_of_a_chain():
    program = traced(lambda x, w: ops.exp(ops.tanh(x @ w)).sum(), ["n", 8], [8, 16], dtype="float32")
    cost = program.cost({"n": 4})
    assert cost.flops_by_op == {"pd.matmul": 2 * 4 * 8 * 16, "pd.tanh": 64, "pd.exp": 64, "pd.sum": 64}
    assert (cost.argument_bytes, cost.peak_bytes, cost.arena_bytes) == (4 * (32 + 128), 2 * 256, 2 * 256)
    assert [buffer.offset for buffer in cost.buffers] == [0, 256, 0, 256]
    assert pdx.specialize(program, {"n": (1, 4)}).cost() == cost
    with pytest.raises(pdx.Error, match="size of n is needed"):
        program.cost()


def test_a_loop_costs_its_trips_and_data_is_open_ended():
    scan = traced(lambda xs: ops.scan(lambda h, x: (h + x, None), xs[0], xs)[0], ["t", 4])
    assert scan.cost({"t": 10}).flops == 40
    assert traced(lambda x: ops.nonzero(x), [5]).cost().open_ended == ["pd.nonzero"]


def test_buffers_that_live_together_never_overlap(tmp_path):
    low = str(tmp_path / "low.mlir")
    assert (
        CliRunner().invoke(main, ["grad", str(MLP), "--dim", "x=batch,4", "--dim", "batch=1..7", "-o", low]).exit_code
        == 0
    )
    cost = json.loads(CliRunner().invoke(main, ["cost", low, "--json"]).stdout)
    assert cost["sizes"] == {"batch": 7} and cost["flops_by_op"]["pd.matmul"] == 3 * 2 * 7 * (4 * 8 + 8 * 2)
    for a, b in combinations(cost["buffers"], 2):
        if b["op"] <= a["last_use"]:
            assert a["offset"] + a["size"] <= b["offset"] or b["offset"] + b["size"] <= a["offset"]
    assert "?" not in CliRunner().invoke(main, ["grad", str(MLP), "--dim", "x.0=4"]).stdout
