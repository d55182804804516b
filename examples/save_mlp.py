"""Saves `mlp.json` and `mlp.pdiparams`, the model that the README uses. This script needs Paddle."""

from pathlib import Path

import paddle
from paddle import nn

paddle.seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
paddle.jit.save(model, str(Path(__file__).with_name("mlp")), [paddle.static.InputSpec([None, 4], "float32", "x")])
