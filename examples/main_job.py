"""The main job: a Paddle program with a dynamic batch in, its verified primitive gradient out."""

from pathlib import Path

import numpy as np

import xdsl_paddle as pdx

model = pdx.load(Path(__file__).with_name("mlp.json"), dims={"x": ["batch", 4]})
gradient = pdx.vjp(model, wrt=["x", "linear_0.w_0"])
lowered = pdx.decompose(gradient)
print(lowered)

rng = np.random.default_rng(0)
for batch in (3, 1, 0, 100):
    x, cotangent = rng.standard_normal((batch, 4), np.float32), np.ones((batch, 2), np.float32)
    results, expected = lowered(x, cotangent), gradient(x, cotangent)
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, reference, rtol=1e-5, atol=1e-5)
    _, dx, dw = results
    print(f"batch {batch}: dx {dx.shape} and dw {dw.shape} agree with the grad ops; |dw| = {np.linalg.norm(dw):.4f}")
