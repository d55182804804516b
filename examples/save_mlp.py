"""Saves the model that the README uses: `mlp.json`, `mlp.pdiparams`, and its printed form. This needs Paddle."""

from pathlib import Path

import paddle
from paddle import nn

paddle.seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
prefix = Path(__file__).with_name("mlp")
paddle.jit.save(model, str(prefix), [paddle.static.InputSpec([None, 4], "float32", "x")])

paddle.enable_static()
paddle.base.core.deserialize_pir_program(f"{prefix}.json", program := paddle.static.Program())
prefix.with_suffix(".pir.txt").write_text(str(program))
