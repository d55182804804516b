"""Our interpreter on our decomposition, beside Paddle on its own. Needs the `paddle` extra."""

import timing  # isort: skip
from functools import partial

from small_programs import SIZES, arguments, assert_agree, model, paddle_decomposed

import xdsl_paddle as pdx

print(f"{timing.machine()}\n\n| Program | Interpreter, ms | Paddle decomposed, ms | Ratio |\n| --- | --- | --- | --- |")
for name in ("pow", "matmul"):
    arrays = arguments(name, SIZES[name]["large"])
    ours, paddle = (partial(f, *arrays) for f in (pdx.decompose(pdx.vjp(model(name))), paddle_decomposed(name)))
    assert_agree(name, ours(), paddle())
    best = timing.interleaved({"ours": ours, "paddle": paddle})
    print(f"| {name} | {best['ours'] * 1e3:.2f} | {best['paddle'] * 1e3:.2f} | {best['paddle'] / best['ours']:.1f} |")
