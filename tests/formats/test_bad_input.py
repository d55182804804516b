"""Unusual input gives the same result as plain input. Broken input gives a short error that names file and cause."""

import io
import json
import os
import pickle
import shlex
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.lib import format as npy
from support import MLP
from xdsl.context import Context

import xdsl_paddle as pdx
from xdsl_paddle.api.cli import main
from xdsl_paddle.api.plugin import PaddleFrontend
from xdsl_paddle.formats.files import write_pair

JSON, WEIGHTS = MLP.read_text(), MLP.with_suffix(".pdiparams").read_bytes()
PROGRAM = pdx.load(MLP)
MLIR = str(PROGRAM)
X = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)
P = PROGRAM.parameters
EXPECTED = np.tanh(X @ P["linear_0.w_0"] + P["linear_0.b_0"]) @ P["linear_1.w_0"] + P["linear_1.b_0"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test runs beside m.json, m.pdiparams and in.npz."""
    monkeypatch.chdir(tmp_path)
    write("m.json", JSON)
    write("m.pdiparams", WEIGHTS)
    np.savez("in.npz", x=X)


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def command(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def assert_message(message, *fragments):
    assert message.rstrip("\n").isprintable() and len(message) < 1500
    for fragment in fragments:
        assert fragment in message


def assert_refused(words, *fragments):
    result = command(*words.split())
    assert result.exit_code == 2
    assert_message(result.stderr, *fragments)


def assert_runs(model):
    assert command("run", model, "in.npz", "-o", "out.npz").exit_code == 0
    np.testing.assert_allclose(np.load("out.npz")["out0"], EXPECTED, atol=1e-6)


def function(body, arguments="%x: tensor<?xf32>", result="tensor<?xf32>", attributes="", returns="%x"):
    head = f"func.func @main({arguments}) -> {result} attributes {{{attributes}}}"
    return f"{head} {{\n{body}\nfunc.return {returns} : {result}\n}}"


def with_dim(dim):
    return function("", f'%x: tensor<?xf32> {{pd.dims = ["{dim}"]}}')


ENCODINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: f"\n{text}\n".replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
}
PRETTY = json.dumps(dict(reversed(json.loads(json.dumps(json.loads(JSON), sort_keys=True)).items())), indent=2)


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_encodings_and_layouts(encode):
    assert_runs(write("m.json", encode(PRETTY)))
    assert_runs(write("m.mlir", encode(MLIR)))
    assert str(PaddleFrontend().parse(Context(), io.BytesIO(encode(PRETTY)), "m.json")) == MLIR


def test_whole_floats_may_lose_their_point():
    """JavaScript and jq write 1.0 as 1 when they pretty-print."""
    text = (MLP.parent / "transformer.json").read_text()
    rewritten = json.loads(text, parse_float=lambda word: int(x) if (x := float(word)).is_integer() else x)
    assert json.dumps(rewritten) != json.dumps(json.loads(text))
    assert str(pdx.parse(json.dumps(rewritten))) == str(pdx.parse(text))


@pytest.mark.parametrize("text", [PRETTY, MLIR], ids=["json", "mlir"])
def test_parse_takes_a_mark_and_crlf(text):
    assert str(pdx.parse("\ufeff" + text.replace("\n", "\r\n"))) == MLIR


@pytest.mark.parametrize("suffix", ["", "/", "/网络 v1.2", "/网络 v1.2.json", "/网络 v1.2.pdiparams"])
def test_a_folder_or_prefix_stands_for_the_file(suffix):
    os.mkdir("模型 [é]")
    write("模型 [é]/网络 v1.2.json", JSON)
    write("模型 [é]/网络 v1.2.pdiparams", WEIGHTS)
    write("模型 [é]/config.json", '{"layers": 2}')
    assert_runs(f"模型 [é]{suffix}")


def test_saved_weights_lead_to_their_program():
    pdx.save(PROGRAM, "saved.mlir")
    assert_runs("saved.mlir.pdiparams")
    assert_runs("saved")


NAMES = ["输入", 'a"b\\', "a\nb\r", "\ud800", "\x1b[2J\0", "%x = }", "../up", "0", "x_1", "x__1_2", "in", "n" * 3000]


@pytest.mark.parametrize("name", NAMES, ids=lambda name: ascii(name[:12]))
def test_any_name_survives_saving(name):
    text = JSON.replace('"x"', json.dumps(name)).replace('"linear_1.w_0"', json.dumps(f"\U0010ffff{name}"))
    summary = command("grad", write("m.json", text), "-o", "low.mlir")
    assert [line.isprintable() for line in summary.stdout.split("\n")] == [True] * 6
    low = pdx.load("low.mlir")
    assert (low.input_names[0], low.trainable[-1]) == (name, f"\U0010ffff{name}")
    assert str(low).isascii()
    np.testing.assert_allclose(low(X, EXPECTED)[0], EXPECTED, atol=1e-6)
    for half in pdx.split(low):
        assert str(pdx.parse(str(half))) == str(half)


@pytest.mark.parametrize("name", NAMES[:7], ids=ascii)
def test_a_counterexample_replays_under_any_name(name):
    for file, op in (("a.mlir", pdx.ops.sin), ("b.mlir", pdx.ops.cos)):
        pdx.save(pdx.trace(op, [pdx.InputSpec([None], "float32", name)]), file)
    result = command("check", "a.mlir", "--against", "b.mlir", "-o", "found.npz")
    assert result.exit_code == 1 and result.stdout.replace("\n", "").isprintable() and "a\nb" not in result.stdout
    assert not any("/" in member for member in np.load("found.npz"))
    assert command("run", "a.mlir", "found.npz").exit_code == 0


def test_a_suggested_flag_quotes_its_name():
    specs = [pdx.InputSpec([None], "float32", name) for name in ("it's; here", "y")]
    pdx.save(pdx.trace(lambda x, y: x * y, specs), "m.mlir")
    summary = command("grad", "m.mlir", "-o", "low.mlir", "--explain").stdout
    assert any(word.startswith("it's; here=") for word in shlex.split(summary[summary.index("--dim") :]))


def test_names_come_before_positions():
    specs = [pdx.InputSpec([], "float64", name) for name in ("arr_1", "arr_0")]
    pdx.save(pdx.trace(lambda x, y: x - y, specs), "m.mlir")
    np.savez("in.npz", arr_1=5.0, arr_0=3.0)
    command("run", "m.mlir", "in.npz", "-o", "out.npz")
    assert np.load("out.npz")["out0"] == 2


def test_output_in_an_encoding_that_lacks_a_name():
    write("m.json", JSON.replace('"x"', '"输入"'))
    assert "\\u8f93\\u5165" in CliRunner(charset="cp1252").invoke(main, "grad m.json -o m.mlir").stdout


def test_names_that_look_alike_stay_apart():
    names = ["\ud800", "\ud801", "a b", "a_b", "a_b_1", "a_b1"]
    program = pdx.trace(lambda *xs: pdx.ops.concat(xs), [pdx.InputSpec([None], "float32", name) for name in names])
    assert pdx.parse(str(program))(*([1.0] * size for size in range(6))).shape == (15,)


GENERIC_EXP = '"pd.exp"({}) : (tensor<?xf32>) -> tensor<?xf32>'
BROKEN = [
    ("m.json", " \n", "empty"),
    ("m.json", JSON[:-9], "cut short"),
    ("m.json", b"\x89PNG\r\n\x1a\n\0\0", "not UTF-8"),
    ("m.json", "[1, 2]", "not a program that Paddle saved"),
    ("m.json", "[" * 100_000, "nested too deeply"),
    ("m.json", JSON.replace('"version":4', '"version":99'), "format version is 99"),
    ("m.json", JSON.replace('{"%":5}', '{"%":77}'), "%77, which no earlier op defines"),
    ("m.json", JSON.replace('"%":6,', '"%":5,'), "%5 a second time"),
    ("m.json", JSON.replace("[-1,4]", str([1] * 5000)), "at most 32 axes"),
    ("m.json", JSON.replace("[-1,4]", f"[{10**30},4]"), "64 bits"),
    ("m.json", JSON.replace("0.t_f32", "0.t_\\u001b\\n" + "x" * 5000), "element type"),
    ("m.json", JSON.replace('"0.a_bool","D":false', f'"0.a_f32","D":{10**400}'), "too large"),
    ("m.pdmodel", b"\n\xff\x01\x08\0", "legacy format"),
    ("m.mlir", "", "empty"),
    ("m.mlir", MLIR[:-40], "line 8"),
    ("m.mlir", "<html>\x1b[2J</html>", "line 1"),
    ("m.mlir", function("45 stray words"), "line 2: unexpected text"),
    ("m.mlir", "func.func @a() { func.return }\nfunc.func @b() { func.return }", "no func.func @main"),
    ("m.mlir", "builtin.module {" * 5000, "nested too deeply"),
    ("m.mlir", function('%0 = pd.exp %x, x = "' + "cut short " * 20), "line 2: a string is not closed"),
    ("m.mlir", MLIR.replace("version = 1", "version = 2").replace("pd.tanh", "pd.new"), "pd.version is 2"),
    ("m.mlir", function("%0 = pd.exp %y : tensor<?xf32>"), "%y is used before"),
    ("m.mlir", function(f"%0 = {GENERIC_EXP.format('%1')}\n%1 = {GENERIC_EXP.format('%x')}"), "used before"),
    ("m.mlir", function(f"%0 = {GENERIC_EXP.format('%0')}"), "used before"),
    ("m.mlir", function("", returns="%y"), "%y"),
    ("m.mlir", function("").replace("-> tensor<?xf32>", "-> tensor<?xf64>"), "function output types"),
    ("m.mlir", function("").replace("func.return %x : tensor<?xf32>", "func.return"), "function output types"),
    ("m.mlir", function("").replace("-> tensor<?xf32>", '-> (tensor<?xf32> {pd.updates = "w"})'), "not a weight"),
    ("m.mlir", function("", '%x: tensor<?xf32> {pd.name = "\\FF"}'), "not UTF-8"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BROKEN, ids=[f"{row[0]}-{row[2]}" for row in BROKEN])
def test_broken_programs(name, content, cause):
    write(name, content)
    for words in (f"grad {name} -o out.mlir", f"run {name} in.npz", f"check {name}"):
        assert_refused(words, name, cause)
    assert_refused(f"check {write('good.mlir', function(''))} --against {name}", name, cause)
    assert not os.path.exists("out.mlir")
    if isinstance(content, str):
        with pytest.raises(pdx.Error):
            pdx.parse(content)
    if name == "m.json":
        with pytest.raises(SystemExit) as exit:
            PaddleFrontend().parse(Context(), io.BytesIO(Path(name).read_bytes()), name)
        assert_message(exit.value.code, name, cause)


def test_paths_that_lead_to_no_single_program():
    write("other.json", JSON)
    assert_refused("grad .", "several programs", "other.json")
    assert_refused(f"grad {write('alone.pdiparams', WEIGHTS)}", "only weights", "alone.json")
    os.mkdir("old")
    assert_refused("grad old", "old", "no .json or .mlir")
    write("old/__model__", b"\n")
    assert_refused("grad old", "old", "legacy")
    for path in ("", "a\0", "\ud800", "n" * 5000, None):
        with pytest.raises(pdx.Error):
            pdx.load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut short"),
        (WEIGHTS[:-1], "cut short"),
        (WEIGHTS * 2, "more than the program's 4 parameters"),
        (WEIGHTS.replace(b"\x08\x05", b"\x08\x06", 1), "holds float64[8] for the parameter linear_0.b_0"),
        (pickle.dumps(P), "not a weights file"),
    ],
    ids=["empty", "short", "long", "another dtype", "a pickle"],
)
def test_broken_weights(content, cause):
    write("m.pdiparams", content)
    assert_refused("grad m.json -o out.mlir", "m.pdiparams", cause)
    assert_refused("run m.json in.npz", "m.pdiparams", cause)
    assert_refused("check m.json", "m.pdiparams", cause)


def test_named_weights_must_exist():
    assert_refused("grad m.json --weights none.pdiparams", "none.pdiparams", "No such file")


def test_unusual_arrays_give_the_same_result():
    np.savez_compressed("in.npz", np.asfortranarray(X.astype(">f4")))
    assert_runs("m.json")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_broken_arrays():
    whole = Path("in.npz").read_bytes()
    for content in (b"", whole[:-30], pickle.dumps(Trap()), whole.replace(X.tobytes(), bytes(X.nbytes))):
        assert_refused(f"run m.json {write('in.npz', content)}", "in.npz", "not a whole .npz")
    np.savez("in.npz", x=np.array([Trap()]))
    assert_refused("run m.json in.npz", "in.npz", "pickled")
    assert not os.path.exists("unpickled")
    np.savez("in.npz", y=X)
    assert_refused("run m.json in.npz", "in.npz", "x: float32[?, 4]", "'y'")
    assert_refused("run m.json none.npz", "none.npz", "No such file")


TERA = 2**40
SUMS = ["(" + "+".join(f"{letter}{index}" for index in range(90)) + ")" for letter in "abcd"]
ALIASES = "#a0 = [1]\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(60))
HUGE_PROGRAMS = {
    "dense": function("", attributes=f"a.b = dense<1.0> : tensor<{TERA}xf32>"),
    "aliases": ALIASES + function("", attributes="pd.requires = #a60"),
    "wide integers": function("", attributes=f"a.b = 1 : i{TERA}"),
    "line 2": function(f"%0:{TERA} = pd.exp %x : tensor<?xf32>"),
    "do not fill": function(f"%0 = pd.assign_value shape = [{TERA}], dtype = f32, values = [1.0] : tensor<{TERA}xf32>"),
    "split_with_num": function(f"%0 = pd.split_with_num %x, num = {TERA}, axis = 0 : tensor<?xf32>"),
    "characters at most": with_dim("*".join(SUMS * 2)),
    "is not a dim": with_dim("9" * 1000 + "*a"),
    "alone as a dim": with_dim(f"floordiv({'*'.join('z' * 30)}, z+{SUMS[0]})"),
}
UNDER_A_CAP = """
import json, resource, sys
from click.testing import CliRunner
from xdsl_paddle.api.cli import main
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 300 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
results = [CliRunner().invoke(main, words.split(), catch_exceptions=False) for words in sys.argv[1:]]
print(json.dumps([(result.exit_code, result.stderr) for result in results]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and sparse files")
def test_huge_claims_are_refused_under_a_memory_cap():
    causes = {
        f"run {write(f'huge{index}.mlir', text)} in.npz": (f"huge{index}.mlir", cause)
        for index, (cause, text) in enumerate(HUGE_PROGRAMS.items())
    }
    write("w.mlir", function("", f'%x: tensor<?xf32>, %w: tensor<{2**42}xf32> {{pd.role = "parameter"}}'))
    write("w.pdiparams", struct.pack("<IQIi", 0, 0, 0, 10) + b"\x08\x05\x10" + b"\x80" * 6 + b"\x01")
    causes["run w.mlir in.npz"] = "w.pdiparams", f"needs {2**44} more bytes"
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("x.npy", "w") as member:
        npy.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (TERA, 4)})
    causes["run m.json huge.npz"] = "huge.npz", f"claims {TERA * 16} bytes"
    full = function(f"%0 = pd.full shape = [{TERA}], value = 1.0 : tensor<?xf32>", "%x: tensor<?x4xf32>", returns="%0")
    causes[f"run {write('full.mlir', full)} in.npz -o out.npz"] = "out.npz", "more than 64 GiB"
    os.truncate(write("long.json", JSON), 2**30)
    causes["grad long.json"] = "long.json", "at most 512 MiB"
    causes[f"check {write('wide.json', JSON.replace('[-1,4]', f'[{TERA},4]'))} --weights m.pdiparams"] = (
        "wide.json",
        "memory",
    )
    words = [sys.executable, "-c", UNDER_A_CAP, "run m.json in.npz", *causes]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    good, *bad = json.loads(done.stdout)
    assert good[0] == 0
    for (status, message), fragments in zip(bad, causes.values(), strict=True):
        assert_message(message, *fragments)
        assert status == 2


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_a_failed_write_changes_nothing():
    def fail(file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = contents()
    with pytest.raises(pdx.Error, match=r"m\.json: cannot be written: No space"):
        write_pair(Path("m.json"), fail, Path("m.pdiparams"), lambda file: file.write(b"new"))
    assert contents() == before


def test_an_output_replaces_nothing_by_surprise():
    pdx.save(PROGRAM, "m.mlir")
    assert Path("m.pdiparams").read_bytes() == WEIGHTS
    os.mkdir("folder.mlir")
    os.chmod(write("locked.mlir", "mine"), 0o444)
    shutil.copy("m.json", "bare.json")
    before = contents()
    assert_refused("run m.json in.npz -o m.json", "must end in .npz")
    assert_refused("run m.json in.npz -o ./in.npz", "in.npz", "is an input")
    assert_refused("grad m -o m.json", "m.json")
    assert_refused("grad m.mlir -o m.mlir", "m.mlir", "is an input")
    assert_refused("grad m.json -o folder.mlir", "not a regular file")
    assert_refused("grad m.json -o locked.mlir", "read-only")
    assert_refused("grad bare.json -o m.mlir", "m.mlir.pdiparams", "would be taken for")
    assert contents() == before


def test_saving_keeps_a_link_and_a_mode():
    os.chmod(write("private.mlir", ""), 0o600)
    os.symlink("private.mlir", "link.mlir")
    pdx.save(PROGRAM, "link.mlir")
    assert (Path("private.mlir").read_text(), os.stat("private.mlir").st_mode & 0o777) == (f"{MLIR}\n", 0o600)
