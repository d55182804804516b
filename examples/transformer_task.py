"""The task that both Paddle and the lowered program train on: go on counting, from any start."""

import numpy as np

VOCABULARY, LEARNING_RATE, STEPS = 24, 0.1, 40


def batches():
    for step in range(STEPS):
        batch, length = 1 + step * 3 % 7, 1 + (4 + step * 5) % 12
        run = (step + 7 * np.arange(batch)[:, None] + np.arange(length + 1)) % VOCABULARY
        yield run[:, :-1].astype("int64"), run[:, 1:].astype("int64")
