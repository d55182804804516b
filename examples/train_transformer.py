"""Trains a Paddle-saved transformer from one lowered program, while the batch size and sequence length vary."""

from pathlib import Path

import numpy as np
from transformer_task import LEARNING_RATE, batches

import xdsl_paddle as pdx

HERE = Path(__file__).parent
model = pdx.load(HERE / "transformer.json", dims={"tokens": ["batch", "length"], "targets": ["batch", "length"]})
train_step = pdx.decompose(pdx.value_and_grad(model))
paddle_losses = np.loadtxt(HERE / "transformer_losses.txt")  # recorded by save_transformer.py

for step, ((tokens, targets), expected) in enumerate(zip(batches(), paddle_losses, strict=True)):
    loss, *gradients = train_step(tokens, targets, seed=step)
    for name, gradient in zip(model.trainable, gradients, strict=True):
        train_step.parameters[name] = train_step.parameters[name] - LEARNING_RATE * gradient
    print(f"step {step:2}  shape {tokens.shape!s:8}  loss {loss:.5f}  Paddle {expected:.5f}")
    np.testing.assert_allclose(loss, expected, rtol=1e-4)
print(f"The loss follows Paddle's for all {len(paddle_losses)} steps.")
