"""What `func.func @main` says about its arguments and results, beyond their types."""

import operator
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal, SupportsIndex, cast, get_args

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, TensorType
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Attribute, BlockArgument

from ..core.dtypes import FLOATS, INT32, INT64, DType, as_dtype, describe, read_type
from ..core.handler import MAX_AXES
from ..core.user_code import from_user
from ..errors import Error, need, printable, suggest
from ..shapes.dims import Dim, Expr, Shape, is_symbol, substitute, symbol, symbols
from ..shapes.facts import Relation, Requirement
from ..shapes.syntax import parse_dim
from .attributes import decode, encode
from .bodies import Terminator
from .foreign import Foreign
from .operation import PdOperation

FORMAT_VERSION = 1
TARGET_FIELDS = ("keeps", "lacks", "dtypes", "inexact")
Role = Literal["input", "cotangent", "parameter", "buffer"]


@lru_cache(maxsize=4096)
def unnamed_dim(argument: str, axis: int) -> Expr:
    """The symbol of a `?` that has no name, such as `x0.1`. An odd or long name is replaced by its digest."""
    if not re.fullmatch(r"[^\W\d]\w{0,63}", argument):
        argument = f"_{sha256(argument.encode(errors='surrogatepass')).hexdigest()[:16]}"
    return symbol(f"{argument}.{axis}")


def read_dims(argument: str, dims: object) -> Shape:
    """Dims as users write them: a size, a name or arithmetic on names, or else None, -1 or "?"."""
    if not isinstance(dims, list | tuple):
        raise Error(f"the dims of {argument} must be a list, not {dims!r:.40}")

    def read(axis: int, dim: object) -> Dim:
        if dim is None or (isinstance(dim, int | str) and dim in (-1, "?")):
            return unnamed_dim(argument, axis)
        if isinstance(dim, str):
            dim = parse_dim(dim)
        dim = from_user(dim)
        if isinstance(dim, Expr):
            return dim
        if isinstance(dim, bool) or not isinstance(dim, SupportsIndex) or operator.index(dim) < 0:
            raise Error(f"dim {axis} of {argument} must be a size, a name or None, not {dim!r:.40}")
        return operator.index(dim)

    return tuple(read(axis, dim) for axis, dim in enumerate(dims))


def as_written(dim: Dim) -> int | str:
    if isinstance(dim, int):
        return dim
    return dim.text


def unique(name: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    count = 1
    candidate = name
    while candidate in taken:
        count += 1
        candidate = f"{name}{count}"
    return candidate


@dataclass(frozen=True)
class Argument:
    name: str
    shape: Shape
    dtype: DType
    role: Role = "input"
    elements: Shape | None = None  # the sizes that a saved shape holds
    is_complex: bool = False  # whether its last axis holds the parts of complex numbers

    @staticmethod
    def declared(name: object, dims: object, dtype: object, role: Role = "input") -> "Argument":
        if not isinstance(name, str) or not name:
            raise Error(f"an argument's name must be a string, not {name!r:.40}")
        if isinstance(dims, list | tuple):
            need(len(dims) <= MAX_AXES, f"a tensor has at most {MAX_AXES} axes, and {name} has {len(dims)}")
        return Argument(name, read_dims(name, dims), as_dtype(dtype), role)

    @property
    def is_weight(self) -> bool:
        return self.role in ("parameter", "buffer")

    @property
    def all_dims(self) -> Shape:
        """Those that it has, and those that it holds."""
        return self.shape + (self.elements or ())

    def for_next_transformation(self) -> "Argument":
        """What an earlier differentiation added is an input like any other."""
        if self.role == "cotangent":
            return replace(self, role="input")
        return self

    def __str__(self) -> str:
        return f"{printable(self.name)}: {describe(tuple(self._dims()), self.dtype)}"

    def _dims(self) -> list[int | str]:
        return ["?" if dim == unnamed_dim(self.name, axis) else as_written(dim) for axis, dim in enumerate(self.shape)]

    def with_dims(self, dims: Sequence[object]) -> "Argument":
        """Name or fix dynamic dims. An entry of None leaves a dim as it is."""
        new = read_dims(self.name, dims)
        if len(new) != len(self.shape):
            raise Error(f"{list(dims)} has {len(new)} dims, and does not fit {self}")
        shape: list[Dim] = []
        for axis, (old, dim) in enumerate(zip(self.shape, new, strict=True)):
            if dim == unnamed_dim(self.name, axis):
                dim = old
            if isinstance(old, int) and dim != old:
                raise Error(f"{list(dims)} does not fit {self}: axis {axis} is {old}")
            shape.append(dim)
        return replace(self, shape=tuple(shape))

    def shape_of_zeros(self, sizes: Mapping[str, Dim]) -> Shape:
        """For a cotangent that is given as None. `sizes` are those that the other arguments show."""
        need(symbols(*self.shape) <= sizes.keys(), f"the shape of {self} depends on data, so give zeros, not None")
        return tuple(substitute(dim, sizes) for dim in self.shape)

    def attributes(self) -> DictionaryAttr:
        entries: dict[str, object] = {"pd.name": self.name}
        if any(isinstance(dim, str) and dim != "?" for dim in self._dims()):
            entries["pd.dims"] = self._dims()
        if self.role != "input":
            entries["pd.role"] = self.role
        if self.is_complex:
            entries["pd.complex"] = True
        if self.elements is not None:
            entries["pd.elements"] = list(map(as_written, self.elements))
        return DictionaryAttr({key: encode(value) for key, value in entries.items()})

    @staticmethod
    def read(value: BlockArgument, attributes: DictionaryAttr | None, default_name: str) -> "Argument":
        entries = _entries(attributes.data if attributes else {}, ["name", "dims", "role", "elements", "complex"])
        role = entries.get("role", "input")
        if role not in get_args(Role):
            raise Error(f"unknown pd.role; {suggest(role, get_args(Role))}")
        argument = Argument.declared(entries.get("name", default_name), *read_type(value.type), cast(Role, role))
        if "dims" in entries:
            argument = argument.with_dims(entries["dims"])
        if "complex" in entries:
            need(argument.shape[-1:] == (2,) and argument.dtype in FLOATS, f"pd.complex does not fit {argument}")
            argument = replace(argument, is_complex=True)
        if "elements" in entries:
            elements = read_dims(argument.name, entries["elements"])
            holds_sizes = argument.shape == (len(elements),) and argument.dtype in (INT32, INT64)
            need(holds_sizes, f"pd.elements does not fit {argument}")
            argument = replace(argument, elements=elements)
        return argument


def _entries(attributes: Mapping[str, Attribute], known: Sequence[str]) -> dict[str, Any]:
    entries = {key.removeprefix("pd."): decode(value) for key, value in attributes.items() if key.startswith("pd.")}
    for key in entries:
        if key not in known:
            raise Error(f"unknown attribute pd.{key}; {suggest(key, [f'pd.{name}' for name in known])}")
    return entries


@dataclass
class Signature:
    """Weights are the trailing arguments, which a call fills in by name."""

    arguments: list[Argument]
    requirements: dict[Requirement, str] = field(default_factory=dict[Requirement, str])
    updates: dict[int, str] = field(default_factory=dict[int, str])  # results that are the new value of a buffer
    gradients: dict[int, str] = field(default_factory=dict[int, str])  # results that are the gradient of an argument
    saved: Collection[int] = ()  # results that a forward program passes to its backward one
    # How the target that the function was decomposed for differs from the primitives in all dtypes.
    keeps: Sequence[str] = ()
    lacks: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    inexact: Sequence[str] = ()  # the primitives that were expanded into ops with other slopes
    complex: Collection[int] = ()  # results whose last axis holds the parts of complex numbers

    def __post_init__(self) -> None:
        seen: set[str] = set()
        for argument in self.arguments:
            need(argument.name not in seen, f"two arguments are named {argument.name!r}")
            seen.add(argument.name)
        roles = [argument.is_weight for argument in self.arguments]
        need(roles == sorted(roles), "parameters and buffers must be the last arguments")
        dims = [dim for argument in self.arguments for dim in argument.all_dims]
        used = symbols(*dims, *(side for left, _, right in self.requirements for side in (left, right)))
        if unbound := sorted(used - {dim.text for dim in dims if isinstance(dim, Expr)}):
            raise Error(f"no argument has {unbound[0]} alone as a dim, so its size cannot be known")

    @property
    def inputs(self) -> list[Argument]:
        return [argument for argument in self.arguments if not argument.is_weight]

    @property
    def weights(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.is_weight]

    def need_slopes(self) -> None:
        """Refuse to differentiate what has the values of the original program, but not its derivatives."""
        problem = f"{', '.join(map(printable, self.inexact))} was expanded for a target, into ops with other slopes"
        need(not self.inexact, f"{problem}; differentiate the program before you decompose it for that target")

    def with_dims(self, dims: Mapping[str, Sequence[object]]) -> "Signature":
        """Apply `{argument name: dims}`. Whatever referred to a dim that is renamed follows it."""
        need(isinstance(dims, dict), "dims must map the names of inputs to lists of dims")
        inputs = {argument.name: argument for argument in self.inputs}
        renamed: dict[str, Dim] = {}
        for name, shape in dims.items():
            need(name in inputs, f"dims names {name!r}, which is not an input; {suggest(name, inputs)}")
            for old, new in zip(inputs[name].shape, inputs[name].with_dims(shape).shape, strict=True):
                if old != new:
                    need(
                        is_symbol(old) and renamed.setdefault(str(old), new) == new,
                        f"the dim {old} of {name} is already set",
                    )

        def rename(shape: Shape) -> Shape:
            return tuple(substitute(dim, renamed) for dim in shape)

        arguments = [
            replace(a, shape=rename(a.shape), elements=a.elements and rename(a.elements)) for a in self.arguments
        ]
        requirements = {
            Requirement(substitute(left, renamed), relation, substitute(right, renamed)): reason
            for (left, relation, right), reason in self.requirements.items()
        }
        return replace(self, arguments=arguments, requirements=requirements)

    def renamed(self, names: Mapping[str, str]) -> "Signature":
        return replace(
            self,
            arguments=[replace(each, name=names.get(each.name, each.name)) for each in self.arguments],
            updates={index: names.get(name, name) for index, name in self.updates.items()},
            gradients={index: names.get(name, name) for index, name in self.gradients.items()},
        )

    @staticmethod
    def read(func: FuncOp) -> "Signature":
        hints = [value.name_hint for value in func.args]
        counts = Counter(hints)
        names = [hint if hint and counts[hint] == 1 else f"x{index}" for index, hint in enumerate(hints)]
        attributes = func.arg_attrs.data if func.arg_attrs else [None] * len(names)
        need(len(attributes) == len(names), "arg_attrs must have one entry for each argument")
        arguments = [Argument.read(*entry) for entry in zip(func.args, attributes, names, strict=True)]
        requirements: dict[Requirement, str] = {}
        entries = _entries(func.attributes, ["requires", "shapes", *TARGET_FIELDS])
        texts = entries.get("requires", ())
        need(isinstance(texts, tuple), 'pd.requires must list entries such as "a == b"')
        for text in texts:
            match = re.fullmatch(r"([^=<~]+) (==|<=|~) ([^:]+)(?:: (.*))?", str(text), re.DOTALL)
            if not match:
                raise Error(f'pd.requires must list entries such as "a == b", not {text!r:.60}')
            requirement = Requirement(parse_dim(match[1]), cast(Relation, match[2]), parse_dim(match[3]))
            requirements[requirement] = match[4] or "the program"
        results = [
            _entries(entry.data, ["updates", "gradient_of", "saved", "complex"]) for entry in func.res_attrs or ()
        ]
        need(len(results) in (0, len(func.function_type.outputs)), "res_attrs must have one entry for each result")

        def marked(key: str) -> dict[int, str]:
            return {index: str(entry[key]) for index, entry in enumerate(results) if key in entry}

        weights = {argument.name for argument in arguments if argument.is_weight}
        for name in marked("updates").values():
            need(name in weights, f"pd.updates names {name!r}, which is not a weight")
        target = {key: entries.get(key, ()) for key in TARGET_FIELDS}
        for key, names in target.items():
            need(isinstance(names, tuple) and all(type(name) is str for name in names), f"pd.{key} must list names")
        updates = marked("updates")
        gradients = marked("gradient_of")
        saved = list(marked("saved"))
        for index in marked("complex"):
            shape, dtype = read_type(func.function_type.outputs.data[index])
            need(shape[-1:] == (2,) and dtype in FLOATS, f"pd.complex does not fit result {index}")
        return Signature(arguments, requirements, updates, gradients, saved, complex=list(marked("complex")), **target)

    def write(self, func: FuncOp) -> None:
        func.update_function_type()
        for value, argument in zip(func.args, self.arguments, strict=True):
            value.name_hint = _name_hint(argument.name)
        if self.arguments:
            func.arg_attrs = ArrayAttr(argument.attributes() for argument in self.arguments)
        else:
            func.arg_attrs = None
        marks = {
            "pd.updates": self.updates,
            "pd.gradient_of": self.gradients,
            "pd.saved": dict.fromkeys(self.saved, True),
            "pd.complex": dict.fromkeys(self.complex, True),
        }
        results = [
            DictionaryAttr({key: encode(marked[index]) for key, marked in marks.items() if index in marked})
            for index in range(len(func.function_type.outputs))
        ]
        func.res_attrs = ArrayAttr(results) if any(marks.values()) else None
        for key in TARGET_FIELDS:
            func.attributes.pop(f"pd.{key}", None)
            if names := getattr(self, key):
                func.attributes[f"pd.{key}"] = encode(list(names))
        func.attributes.pop("pd.requires", None)
        if self.requirements:
            func.attributes["pd.requires"] = encode([f"{what}: {why}" for what, why in self.requirements.items()])


def _name_hint(name: str) -> str | None:
    """The nearest name that an SSA value can have."""
    hint = re.sub(r"[^\w.]", "_", name, flags=re.ASCII)
    hint = re.sub(r"_+(?=\d)", "", hint)  # xDSL takes a trailing `_0` for a counter of its own, and drops it
    return hint.lstrip("0123456789.") or None


def need_version(version: object) -> None:
    need(version in range(1, FORMAT_VERSION + 1), f"pd.version is {version}; this release reads up to {FORMAT_VERSION}")


def check_version(module: ModuleOp) -> None:
    need_version(_entries(module.attributes, ["version"]).get("version", 1))


def main_function(module: ModuleOp) -> FuncOp:
    """The entry point: `@main`, or else the one function that no other calls. It must be one block."""
    check_version(module)
    functions = [op for op in module.ops if isinstance(op, FuncOp) and not op.is_declaration]
    entries = [func for func in functions if func.sym_name.data == "main"]
    if not entries:
        calls = ((func, op) for func in functions for op in func.walk() if isinstance(op, CallOp))
        called = {op.callee.root_reference for func, op in calls if op.callee.root_reference != func.sym_name}
        entries = [func for func in functions if func.sym_name not in called]
    need(len(entries) == 1, "there is no func.func @main, nor just one function that no other calls")
    func = entries[0]
    need(
        len(func.body.blocks) == 1 and func.get_return_op(),
        f"@{func.sym_name.data} must be one block that ends in a return",
    )
    return func


def has_signature(func: FuncOp) -> bool:
    """Whether it is one block that takes only tensors, so that its arguments can have dims."""
    takes_tensors = all(isinstance(type, TensorType) for type in func.function_type.inputs)
    return takes_tensors and len(func.body.blocks) == 1 and func.get_return_op() is not None


def returned(func: FuncOp) -> ReturnOp:
    return cast(ReturnOp, func.get_return_op())


def need_only_pd_ops(func: FuncOp, verb: str) -> None:
    for operation in func.body.walk():
        if not isinstance(operation, PdOperation | Terminator) and operation is not func.get_return_op():
            raise Foreign(operation).refusal(f"only those can be {verb}")
