"""ResNet-50 and a 12-layer, 768-wide encoder: time and peak memory beside Paddle's eager mode. Needs Paddle.

Each side runs in a process of its own, so that the peak resident memory is its own. Gradients are compared with
Paddle's by the largest of their relative distances, ||ours - Paddle's|| / ||Paddle's||.
"""

import timing  # isort: skip
import json
import resource
import subprocess
import sys
import tempfile

import numpy as np

SHAPES = {"resnet50": ([None, 3, None, None], (2, 3, 224, 224)), "encoder": ([None, None, 768], (2, 128, 768))}


def random(shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def with_paddle(name, folder):
    import paddle

    paddle.seed(0)
    if name == "resnet50":
        model = paddle.vision.models.resnet50()
    else:
        model = paddle.nn.TransformerEncoder(paddle.nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu"), 12)
    model.eval()
    spec, shape = SHAPES[name]
    x = paddle.to_tensor(random(shape), stop_gradient=False)
    weights = [weight for weight in model.parameters() if not weight.stop_gradient]

    def step():
        out = model(x)
        return [out, *paddle.grad(out, [x, *weights], paddle.to_tensor(random(out.shape)))]

    seconds = min(timing.once(step)[1] for _ in range(3))
    figures = {"step": seconds, "peak": peak_mib()}
    names = ["out", "x", *(weight.name for weight in weights)]
    np.savez(f"{folder}/expected.npz", **{key: value.numpy() for key, value in zip(names, step(), strict=True)})
    paddle.jit.save(model, f"{folder}/model", [paddle.static.InputSpec(spec, "float32", "x")])
    return figures


def with_ours(name, folder):
    import xdsl_paddle as pdx

    expected = np.load(f"{folder}/expected.npz")
    model, load = timing.once(lambda: pdx.load(f"{folder}/model.json"))
    low, lower = timing.once(lambda: pdx.decompose(pdx.vjp(model, expected.files[1:])))
    arrays = random(SHAPES[name][1]), random(expected["out"].shape)
    seconds = min(timing.once(lambda: low(*arrays))[1] for _ in range(3))
    figures = {"load": load, "lower": lower, "step": seconds, "peak": peak_mib()}
    norms = np.array(
        [
            [np.linalg.norm(x - expected[key]), np.linalg.norm(expected[key])]
            for key, x in zip(expected, low(*arrays), strict=True)
        ]
    )
    # The gradient of attention's key bias is 0 but for rounding, so it has no relative error.
    distance = (norms[:, 0] / np.maximum(norms[:, 1], 1e-3 * np.median(norms[:, 1]))).max()
    assert distance < 1e-2, distance
    return figures | {"distance": float(distance), "ops": len(list(low.module.walk())) - 3}


def in_own_process(*words):
    done = subprocess.run([sys.executable, __file__, *words], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


if sys.argv[1:]:
    print(json.dumps({"paddle": with_paddle, "ours": with_ours}[sys.argv[1]](*sys.argv[2:])))
else:
    print(timing.machine(), end="\n\n")
    print("| Model | Primitives | Load, s | Lower, s | Step, s (Paddle) | Peak, MiB (Paddle) | Distance |")
    print("| --- " * 7 + "|")
    for name in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            paddle, ours = (in_own_process(side, name, folder) for side in ("paddle", "ours"))
        print(
            f"| {name} | {ours['ops']} | {ours['load']:.1f} | {ours['lower']:.1f} "
            f"| {ours['step']:.1f} ({paddle['step']:.1f}) | {ours['peak']:.0f} ({paddle['peak']:.0f}) "
            f"| {ours['distance']:.0e} |"
        )
