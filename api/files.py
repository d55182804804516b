"""Programs from files, text and Paddle layers, and back to files."""

import inspect
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from xdsl.dialects.builtin import ModuleOp

from ..dialects.dims import Expr
from ..dialects.dtypes import as_dtype
from ..dialects.errors import Error, need, suggest
from ..dialects.pd import PRIMITIVES
from ..dialects.schema import Op
from ..dialects.signature import Signature, main_function, read_dims
from ..formats.exporter import export_json
from ..formats.files import read_text, reading, write_files
from ..formats.importer import build_module
from ..formats.mlir_text import parse_module
from ..formats.paddle_json import read_json
from ..formats.paddle_text import is_printed, read_printed
from ..formats.weights import holds_weights, read_weights, write_weights
from ..interp.arguments import ArgumentChecker
from .program import Program
from .tracing import InputSpec
from .transforms import decompose, no_garbage_collection

PathLike = str | os.PathLike[str]
Dims = Mapping[str, Sequence[int | str | None]]
Writers = dict[Path, Callable[[BinaryIO], object]]
_LEGACY = "is in Paddle's legacy format. Load it with Paddle 3 and save it again with paddle.jit.save, to get a .json"


def _as_path(path: PathLike) -> Path:
    with suppress(TypeError, UnicodeError):
        if (name := os.fsencode(path)) and b"\0" not in name:
            return Path(os.fsdecode(name))
    raise Error(f"a path is needed, not {path!r:.60}")


def program_file(given: PathLike) -> Path:
    """The file itself, given that or its folder, its prefix or its weights file."""
    path = _as_path(given)
    prefix = str(path).removesuffix(".pdiparams")
    if prefix == str(path) and os.path.exists(path) and not os.path.isdir(path):
        need(path.suffix != ".pdmodel", f"{path}: it {_LEGACY}")
        return path
    if prefix.endswith(".mlir") and os.path.isfile(prefix):
        return Path(prefix)
    for suffix in (".json", ".mlir", ".pdmodel"):
        if os.path.isfile(prefix + suffix):
            return program_file(prefix + suffix)
        found = sorted(path.glob(f"[!.]*{suffix}")) if os.path.isdir(path) else []
        found = [file for file in found if not found[1:] or _may_be_program(file)]
        need(not found[1:], f"{path}: the folder holds several programs; {suggest('', [file.name for file in found])}")
        if found:
            return program_file(found[0])
    need(not os.path.isfile(path / "__model__"), f"{path}: it {_LEGACY}")
    need(not os.path.isfile(path), f"{path}: it holds only weights, and there is no {Path(prefix).name}.json beside it")
    raise Error(f"{path}: {'it holds no .json or .mlir program' if os.path.exists(path) else 'there is no such file'}")


def _may_be_program(file: Path) -> bool:
    """Tells a program from the configuration files beside it."""
    try:
        return file.suffix != ".json" or '"base_code"' in read_text(file)
    except (Error, OSError):
        return False


def _weights_files(file: Path) -> list[Path]:
    """MLIR's weights have a name of their own, so that saving `m.mlir` cannot overwrite those of `m.json`."""
    own = [file.with_name(f"{file.name}.pdiparams")] if file.suffix == ".mlir" else []
    own += [file.with_suffix(".pdiparams")] if file.suffix == ".json" else []
    return [
        *own,
        file.with_name(
            file.name.partition(".pir.")[0] + ".pdiparams" if ".pir." in file.name else f"{file.stem}.pdiparams"
        ),
    ]


def _weights_beside(file: Path) -> Path | None:
    return next(filter(os.path.exists, _weights_files(file)), None)


def read_module(text: str, dims: Dims | None, training: bool, ops: Sequence[Op[Any]], *, is_json: bool) -> ModuleOp:
    dims = dict(dims) if isinstance(dims, Mapping) else dims
    if is_json or re.match(r'\s*{\s*"', text):
        return build_module(read_json(text), dims, training=training)
    if is_printed(text):
        return build_module(read_printed(text), dims, training=training)
    need(not training, "training applies to Paddle's programs; in MLIR text, set is_test on the ops")
    return parse_module(text, ops, dims)


def load(
    path: PathLike,
    dims: Dims | None = None,
    *,
    weights: PathLike | None = None,
    training: bool = False,
    ops: Sequence[Op[Any]] = (),
) -> Program:
    """Read Paddle's `.json` or our `.mlir`, and the weights beside it or in `weights`.

    `dims` names or fixes dynamic dims: `{"x0": ["batch", None, 16]}`. `training` puts dropout and batch norm in
    training mode, and adds the new running statistics as results. `ops` are your own ops that the text may hold.
    Without its weights file a program loads and transforms, but does not run.
    """
    file = program_file(path)
    with reading(file):
        program = Program(read_module(read_text(file), dims, training, ops, is_json=file.suffix.lower() == ".json"))
    if program._signature.weights:
        if present := _as_path(weights) if weights else _weights_beside(file):
            program.parameters = read_weights(present, program._signature.weights)
        else:
            program._weights_file = str(_weights_files(file)[0])
    return program


def parse(text: str, parameters: Mapping[str, Any] | None = None, *, ops: Sequence[Op[Any]] = ()) -> Program:
    """Read a program from text, such as `str(program)` gives."""
    need(isinstance(text, str), f"text is needed, not {type(text).__name__}")
    need(text.strip(), "the text is empty")
    need(parameters is None or isinstance(parameters, Mapping), "parameters must map names to arrays")
    with reading("the text"):
        return Program(read_module(text.removeprefix("\ufeff"), None, False, ops, is_json=False), parameters)


def save(program: Program, path: PathLike) -> None:
    """Write `.mlir` or Paddle's `.json`, and the weights beside it. The files appear whole or not at all.

    What is written as `.json` is decomposed first, if it is not yet.
    """
    need(isinstance(program, Program), f"save takes a Program and then a path, not {type(program).__name__}")
    file = _as_path(path)
    need(file.suffix in (".mlir", ".json"), f"{file}: the name must end in .mlir or .json")
    exported, has_weights, target = file.suffix == ".json", bool(program._signature.weights), _weights_files(file)[0]
    writers: Writers = {}
    if has_weights and (program.parameters or exported):  # Paddle cannot open a program without its weights
        writers = _weights_writer(program, target, may_replace=_is_only_owner(file, target))
    elif (has_weights or exported) and os.path.exists(target):
        raise Error(f"{target}: these weights would be taken for those of the new program, which has none; remove them")
    text = _exported(program) if exported else f"{program}\n"
    write_files(writers | {file: lambda stream: stream.write(text.encode())})


def export_module(module: ModuleOp, weights: PathLike | None = None, model: PathLike | None = None) -> str:
    """The `.json` text, for `xdsl-opt`. Its targets do not know their output's name, and IR holds no weights.

    So the weights are taken from `model`, and written only if `weights` names their file.
    """
    program = Program(module)
    text = _exported(program)
    if weights and program._signature.weights:
        target = _as_path(weights)
        need(target.suffix == ".pdiparams", f"{target}: the name must end in .pdiparams")
        if not model:
            raise Error(f'{target}: MLIR holds no weights, so name the program that has them, as in model="m.mlir"')
        if writers := _weights_writer(load(model)._derive(module), target, may_replace=False):
            write_files(writers)
    return text


def _weights_writer(program: Program, target: Path, *, may_replace: bool) -> Writers:
    program._need_weights()
    weights = program._signature.weights
    arrays, _ = ArgumentChecker(Signature(weights))((), program.parameters)
    named = {weight.name: array for weight, array in zip(weights, arrays, strict=True)}
    if may_replace or not os.path.exists(target):
        return {target: lambda stream: write_weights(stream, named)}
    if not holds_weights(target, named):
        raise Error(f"{target}: these are another program's weights; remove them or choose another name")
    return {}


@no_garbage_collection()
def _exported(program: Program) -> str:
    in_primitives = all(op.name in PRIMITIVES for op in main_function(program.module).body.ops if op.results)
    return export_json((program if in_primitives else decompose(program)).module)


def _is_only_owner(file: Path, weights: Path) -> bool:
    """Whether `weights` belong to an earlier `file` and to no other program. `m.mlir.pdiparams` says so by its name."""
    programs = (weights.with_suffix(suffix) for suffix in ("", ".json", ".mlir", ".pir.txt", ".pdmodel"))
    owners = {each for each in programs if os.path.isfile(each) and _weights_beside(each) == weights}
    return owners == {file} or (not owners and file.suffix == ".mlir")


def _reached(function: Any) -> list[Any]:
    """A callable and what it refers to, among which are the layers whose weights it uses."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return [function]
    names = inspect.getclosurevars(function)
    return [getattr(function, "__self__", None), *names.nonlocals.values(), *names.globals.values()]


def from_paddle(layer: Any, input_spec: Sequence[Any], *, training: bool = False) -> Program:
    """The program of a `paddle.nn.Layer` or a function, with its weights. The specs are ours or Paddle's.

    `training` is as in `load`, and decides the mode whatever the layer's own is. This needs Paddle.
    """
    try:
        import paddle  # pyright: ignore[reportMissingImports]
    except ImportError:
        raise Error("from_paddle needs Paddle: pip install paddlepaddle") from None
    need(callable(layer), f"from_paddle takes a paddle.nn.Layer or a function, not {type(layer).__name__}")
    specs: list[Any] = list(input_spec) if isinstance(input_spec, list | tuple) else [input_spec]
    need(all(hasattr(spec, "shape") for spec in specs), "from_paddle needs an InputSpec for each input")
    names = [getattr(spec, "name", None) or f"x{index}" for index, spec in enumerate(specs)]
    shapes = {name: list(spec.shape) for name, spec in zip(names, specs, strict=True)}
    paddle_specs = [
        paddle.static.InputSpec(
            [None if isinstance(dim, Expr) else dim for dim in read_dims(name, shapes[name])],
            str(as_dtype(spec.dtype)) if isinstance(spec, InputSpec) else spec.dtype,  # pyright: ignore
            name,
        )
        for name, spec in zip(names, specs, strict=True)
    ]

    class Whole(paddle.nn.Layer):
        """Paddle saves `forward` alone: it skips the outermost layer's hooks, and cannot fill `*args`."""

        def __init__(self) -> None:
            super().__init__()
            self.parts = paddle.nn.LayerList([each for each in _reached(layer) if isinstance(each, paddle.nn.Layer)])

        def forward(self, inputs: list[Any]) -> Any:
            return layer(*inputs)

    # Saving turns each layer's `forward` into a static function, so we put the layers back afterwards.
    whole = Whole()
    layers = whole.sublayers()
    states = [dict(vars(each)) for each in layers]
    with tempfile.TemporaryDirectory() as folder:
        try:
            for each in layers:
                each.training = training
            static = paddle.jit.to_static(whole, input_spec=[paddle_specs], full_graph=True)
            paddle.jit.save(static, f"{folder}/layer")
        except Exception as error:  # Paddle raises many kinds
            raise Error(f"Paddle could not save the layer: {str(error).strip()[-500:]}") from error
        finally:
            for each, state in zip(layers, states, strict=True):
                vars(each).clear()
                vars(each).update(state)
        records = read_json(read_text(Path(folder, "layer.json")))
        program = Program(build_module(records, shapes, training=training, saved_in_training=training))
        if weights := program._signature.weights:
            program.parameters = read_weights(Path(folder, "layer.pdiparams"), weights)
        return program
