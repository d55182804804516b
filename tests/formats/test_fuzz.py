"""Seeded mutations of good files. Whatever a reader is given, only `pdx.Error` may come out, and a short one.

For a longer search, on any programs: python tests/formats/test_fuzz.py COUNT FILE...
"""

import io
import json
import random
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import MLP, ROOT

import xdsl_paddle as pdx
from xdsl_paddle.formats.arrays import read_arrays

NUMBERS = [0, 1, -1, 2, -2, 3, 7, 33, 10**6, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63), 10**30, 0.5, 1e308]
ODD_VALUES = [*NUMBERS, float("nan"), float("inf"), None, True, "", "x", "\ud800", [], [[]], {}, [1] * 40]
TOKEN = re.compile(r'"[^"\n]*"|[%@]?[A-Za-z_][\w.]*|%\d+|\d+|\S')


def mutate_bytes(data, rng):
    start = rng.randrange(len(data))
    end = start + rng.choice([1, 1, 1, 2, 4, 8, 64])
    middle = rng.choice([b"", rng.randbytes(end - start), b"\xff" * (end - start), data[start:end] * 2])
    return data[:start] + middle + (data[end:] if rng.random() < 0.95 else b"")


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def mutate_json(data, rng):
    document = json.loads(data)
    everywhere = list(places(document))
    numbers = [(node, key) for node, key in everywhere if type(node[key]) in (int, float)]
    node, key = rng.choice(rng.choice([everywhere, numbers]))
    match rng.randrange(6):
        case 0:
            del node[key]
        case 1 if isinstance(node, list):
            node.insert(key, node[key])
        case 2:
            node[key] = rng.choice(ODD_VALUES)
        case _ if type(node[key]) in (int, float):
            node[key] = rng.choice(NUMBERS)
        case _:
            kin = [other[at] for other, at in everywhere if at == key and type(other[at]) is type(node[key])]
            node[key] = json.loads(json.dumps(rng.choice(kin)))
    return json.dumps(document).encode()


def mutate_mlir(data, rng):
    text = data.decode()
    if rng.random() < 0.15:
        lines = text.split("\n")
        lines.insert(rng.randrange(len(lines)), lines.pop(rng.randrange(len(lines))) * rng.randrange(3))
        return "\n".join(lines).encode()
    tokens = list(TOKEN.finditer(text))
    token = rng.choice([token for token in tokens if len(token[0]) > 1 or token[0].isalnum() or rng.random() < 0.1])
    kin = [other[0] for other in tokens if other[0][0] == token[0][0]]
    new = rng.choice(NUMBERS if token[0].isdigit() else rng.choice([kin, kin, [other[0] for other in tokens]]))
    return f"{text[: token.start()]}{new}{text[token.end() :]}".encode()


def load_and_lower(path):
    program = pdx.load(path)
    pdx.parse(str(program))
    str(pdx.decompose(pdx.vjp(program)))


def survives(read, path, data):
    """Whether the file was accepted."""
    path.write_bytes(data)
    try:
        read(path)
    except pdx.Error as error:
        assert len(str(error)) < 1500 and str(error).count("\n") < 4
        return False
    return True


def fuzz(read, path, original, mutate, count):
    return {survives(read, path, mutate(original, random.Random(seed))) for seed in range(count)}


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_json])
def test_paddle_json(tmp_path, mutate):
    assert fuzz(load_and_lower, tmp_path / "m.json", MLP.read_bytes(), mutate, 80) == {True, False}


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_mlir])
@pytest.mark.parametrize("name", ["grad_ops", "backward"])
def test_mlir(tmp_path, name, mutate):
    original = (ROOT / "tests" / "saved" / "v1" / f"{name}.mlir").read_bytes()
    assert False in fuzz(load_and_lower, tmp_path / "m.mlir", original, mutate, 40)


@pytest.mark.filterwarnings("ignore:Paddle prints|the text fetches")
@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_mlir])
def test_printed_text(tmp_path, mutate):
    original = (ROOT / "examples" / "mlp.pir.txt").read_bytes()
    assert fuzz(load_and_lower, tmp_path / "m.txt", original, mutate, 80) == {True, False}


def test_weights(tmp_path):
    shutil.copy(MLP, tmp_path)
    original = MLP.with_suffix(".pdiparams").read_bytes()
    assert fuzz(pdx.load, tmp_path / "mlp.pdiparams", original, mutate_bytes, 100) == {True, False}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays(tmp_path, save):
    save(file := io.BytesIO(), x=np.ones((2, 4), "float32"), y=np.arange(3))
    assert fuzz(read_arrays, tmp_path / "in.npz", file.getvalue(), mutate_bytes, 200) == {True, False}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for source in map(Path, sys.argv[2:]):
            print(source, flush=True)
            for mutate in (mutate_bytes, mutate_json if source.suffix == ".json" else mutate_mlir):
                fuzz(load_and_lower, Path(folder, source.name), source.read_bytes(), mutate, int(sys.argv[1]))
