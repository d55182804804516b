"""Whole ONNX models that others wrote: ONNX Runtime gives their values, and torch their gradients."""

import runpy

import numpy as np
import pytest
from support import ROOT

import xdsl_paddle as pdx

onnxruntime = pytest.importorskip("onnxruntime")
import public_models  # noqa: E402


def assert_near(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(np.abs(theirs).max(), 1e-2))


def tokens(*shape):
    ids = np.random.default_rng(0).integers(1000, 30000, shape)
    mask = np.ones_like(ids)
    mask[0, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}


def test_minilm_gives_the_runtimes_values_and_its_slopes():
    pytest.importorskip("huggingface_hub")
    program = pdx.load(public_models.minilm())
    session = onnxruntime.InferenceSession(public_models.minilm())
    assert len(program.trainable) == 101  # all but the positions, which are integers
    for inputs in (tokens(1, 5), tokens(3, 9)):
        assert_near(program(**inputs), session.run(None, inputs)[0])
    name = "encoder.layer.0.attention.self.value.bias"
    rng = np.random.default_rng(1)
    cotangent = rng.standard_normal((3, 9, 384), "float32")
    _, gradient = pdx.vjp(program, wrt=[name])(*inputs.values(), cotangent)
    step = 0.02 * gradient / np.linalg.norm(gradient)
    start = program.parameters[name]
    values = []
    for sign in (1, -1):
        program.parameters[name] = start + sign * step
        values.append(np.sum(program(**inputs) * cotangent, dtype=float))
    assert (values[0] - values[1]) / 2 == pytest.approx(np.sum(gradient * step), rel=2e-3)


def minilm_in_torch(weights, input_ids, attention_mask, token_type_ids):
    functional = pytest.importorskip("torch").nn.functional
    matrices = iter([weight for name, weight in weights.items() if name.startswith("onnx::MatMul")])

    def dense(x, name):
        return x @ next(matrices) + weights[f"{name}.bias"]

    def norm(x, name):
        return functional.layer_norm(x, [384], weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-12)

    x = weights["embeddings.word_embeddings.weight"][input_ids]
    x = x + weights["embeddings.token_type_embeddings.weight"][token_type_ids]
    x = norm(x + weights["embeddings.position_embeddings.weight"][: x.shape[1]], "embeddings.LayerNorm")
    for layer in (f"encoder.layer.{place}" for place in range(6)):
        qkv = [dense(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value")]
        heads = [each.unflatten(2, [12, 32]).transpose(1, 2) for each in qkv]
        attended = functional.scaled_dot_product_attention(*heads, attention_mask[:, None, None] == 1)
        x = x + dense(attended.transpose(1, 2).flatten(2), f"{layer}.attention.output.dense")
        x = norm(x, f"{layer}.attention.output.LayerNorm")
        x = x + dense(functional.gelu(dense(x, f"{layer}.intermediate.dense")), f"{layer}.output.dense")
        x = norm(x, f"{layer}.output.LayerNorm")
    return x


def test_minilm_has_torchs_gradients():
    torch = pytest.importorskip("torch")
    pytest.importorskip("huggingface_hub")
    program = pdx.load(public_models.minilm())
    weights = {name: torch.tensor(program.parameters[name], requires_grad=True) for name in program.trainable}
    inputs = tokens(3, 9)
    cotangent = np.random.default_rng(1).standard_normal((3, 9, 384), "float32")
    minilm_in_torch(weights, *map(torch.tensor, inputs.values())).backward(torch.tensor(cotangent))
    _, *gradients = pdx.vjp(program, wrt=list(weights))(*inputs.values(), cotangent)
    for (name, weight), gradient in zip(weights.items(), gradients, strict=True):
        if not name.endswith("key.bias"):  # softmax cancels it, so its gradient is rounding alone
            assert_near(gradient, weight.grad.numpy())


def test_the_example_teaches_minilm_its_answers(capsys, tmp_path, monkeypatch):
    pytest.importorskip("tokenizers")
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "examples" / "finetune_minilm.py"))
    _, *served = capsys.readouterr().out.splitlines()
    assert served == list(map("{} {}".format, example["QUESTIONS"], example["ANSWERS"]))


def torch_model(name):
    """A small network, the dynamic axes of its input, and that input at two sizes."""
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)

    class Residual(nn.Sequential):
        def forward(self, x):
            return torch.relu(x + super().forward(x))

    class ViT(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches = nn.Conv2d(3, 16, 4, 4)
            self.token = nn.Parameter(torch.randn(1, 1, 16))
            self.places = nn.Parameter(torch.randn(1, 5, 16))
            self.block = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True, norm_first=True)

        def forward(self, x):
            x = self.patches(x).flatten(2).transpose(1, 2)
            return self.block(torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.places)[:, 0]

    class GPT2(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(50, 16)
            self.places = nn.Embedding(32, 16)
            self.norm = nn.LayerNorm(16)
            self.qkv = nn.Linear(16, 48)
            self.mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 24), nn.GELU("tanh"), nn.Linear(24, 16))
            self.head = nn.Linear(16, 50)

        def forward(self, ids):
            batch, length = ids.shape
            x = self.words(ids) + self.places(torch.arange(length))
            qkv = self.qkv(self.norm(x)).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
            attended = nn.functional.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], is_causal=True)
            x = x + attended.transpose(1, 2).reshape(batch, length, 16)
            return self.head(x + self.mlp(x))

    class LSTM(nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0]

    if name == "resnet":
        block = Residual(nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 1, 1))
        stem = (nn.Conv2d(3, 8, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        model = nn.Sequential(*stem, block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
        return model, {0: "n", 2: "h", 3: "w"}, [torch.randn(2, 3, 20, 24), torch.randn(3, 3, 17, 31)]
    if name == "vit":
        return ViT(), {0: "n"}, [torch.randn(2, 3, 8, 8), torch.randn(3, 3, 8, 8)]
    if name == "gpt2":
        return GPT2(), {0: "n", 1: "t"}, [torch.randint(50, (2, 6)), torch.randint(50, (3, 9))]
    model = LSTM(4, 6, 2, batch_first=True, bidirectional=True)
    return model, {0: "n", 1: "t"}, [torch.randn(2, 5, 4), torch.randn(3, 7, 4)]


@pytest.mark.filterwarnings("ignore")
def test_a_scale_that_torch_folded_does_not_train(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    model, axes, (x, _) = torch_model("vit")
    torch.onnx.export(model.eval(), (x,), tmp_path / "m.onnx", dynamic_shapes=[axes], verbose=False)
    program = pdx.load(tmp_path / "m.onnx")
    assert min(program.parameters[name].size for name in program.trainable) == 16


@pytest.mark.filterwarnings("ignore")
def test_what_torch_folded_trains_only_if_it_came_from_a_parameter(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")

    class Normalised(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(x - self.mean.view(1, 4, 1, 1))

    model = Normalised(torch.nn.Conv2d(4, 6, 1, bias=False), torch.nn.GroupNorm(2, 6, affine=False), torch.nn.PReLU())
    model.register_buffer("mean", torch.rand(4))
    torch.onnx.export(model.eval(), (torch.randn(2, 4, 3, 3),), tmp_path / "m.onnx", verbose=False)
    program = pdx.load(tmp_path / "m.onnx")
    assert sorted(program.parameters[name].size for name in program.trainable) == [1, 24]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", ["resnet", "vit", "gpt2", "lstm"])
def test_a_model_from_torch(name, dynamo, tmp_path):
    torch = pytest.importorskip("torch")
    model, axes, inputs = torch_model(name)
    model.eval()
    for parameter in model.parameters():  # the exporters merge weights that are equal
        parameter.data += 0.1 * torch.randn_like(parameter)
    if dynamo:
        pytest.importorskip("onnxscript")
        options = {"dynamic_shapes": [axes], "optimize": False, "verbose": False}
    else:
        options = {"dynamic_axes": {"x": axes}, "do_constant_folding": False}
    file = tmp_path / "m.onnx"
    torch.onnx.export(model, (inputs[0],), file, input_names=["x"], dynamo=dynamo, **options)
    program = pdx.load(file)
    parameters = dict(model.named_parameters())
    assert sorted(program.trainable) == sorted(parameters)
    gradient = pdx.decompose(pdx.vjp(program, wrt=list(parameters)))
    for x in inputs:
        y = model(x)
        cotangent = torch.randn_like(y)
        out, *gradients = gradient(x.numpy(), cotangent.numpy())
        assert_near(out, onnxruntime.InferenceSession(file).run(None, {"x": x.numpy()})[0])
        for ours, theirs in zip(gradients, torch.autograd.grad(y, list(parameters.values()), cotangent), strict=True):
            assert_near(ours, theirs.numpy())
