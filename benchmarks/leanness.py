"""How many reduce_as ops stay in the conformance models, and how much memory a forward program saves."""

import timing  # isort: skip
import numpy as np
from small_programs import SIZES, arguments, model

import xdsl_paddle as pdx


def reductions(program):
    return sum(op.name == "pd.reduce_as" for op in pdx.decompose(pdx.vjp(program)).module.walk())


def names_from_runs(file):
    """Dynamic dims that are equal in every recorded run get one name."""
    data, program = np.load(file.with_suffix(".npz")), pdx.load(file)
    dims = {}
    for index, (name, arg) in enumerate(
        zip(program.input_names, program.module.body.block.first_op.args, strict=False)
    ):
        shapes = [data[key].shape for key in data.files if key.endswith(f".in{index}")]
        names = ["n" + "_".join(map(str, sizes)) for sizes in zip(*shapes, strict=True)]
        dims[name] = [name if size < 0 else size for size, name in zip(arg.type.get_shape(), names, strict=True)]
    return dims


def saved_mib(name, **options):
    *inputs, _ = arguments(name, SIZES[name]["large"])
    out, *saved = pdx.split(pdx.decompose(pdx.vjp(model(name))), **options)[0](*inputs)
    return sum(x.nbytes for x in saved if not any(x is other for other in (out, *inputs))) / 2**20


print("| Model | `reduce_as`, no names | With names |\n| --- | --- | --- |")
for file in sorted(timing.MODELS.glob("*.json")):
    print(f"| {file.stem} | {reductions(pdx.load(file))} | {reductions(pdx.load(file, names_from_runs(file)))} |")
print("\n| Program | Saved, MiB | With `save_all` |\n| --- | --- | --- |")
for name in ("norm", "block"):
    print(f"| {name} | {saved_mib(name):.4f} | {saved_mib(name, save_all=True):.2f} |")
