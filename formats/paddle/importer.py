"""Builds a `pd` module from Paddle's ops."""

from functools import cache
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS
from ...dialects.core.grad_op import GradOp
from ...dialects.core.op import Op
from ...dialects.core.params import SHAPE_OF
from ...dialects.core.schema import Schema, flatten
from ...dialects.core.tensor import Tensor
from ...dialects.errors import Error, need
from ...dialects.ir.functions import Tracer
from ...dialects.ir.signature import Argument, Signature
from .notes import from_notes
from .op_forms import DETACHING, ECHOES, IGNORED, OPERANDS, OVERWRITES, RENAMED, REWRITTEN, adapt
from .records import NOTES, Record

_STRUCTURAL = {"pd_op.data", "pd_op.fetch", "builtin.parameter", "builtin.combine", "builtin.split", "builtin.slice"}
_STRUCTURAL |= {"builtin.shadow_output"}
_CONTROL_FLOW = {"pd_op.if", "pd_op.while", "pd_op.rnn", "pd_op.rnn_"}
_UNAVAILABLE = "a result that only Paddle's own kernels use"


@cache
def _schemas() -> dict[str, Any]:
    ops = {name.removeprefix("pd."): op for name, op in pd.with_grad_ops(pd.OPS.values()).items()}
    return ops | {alias: ops[name] for alias, name in RENAMED.items()}


def loadable() -> dict[str, Op[object] | GradOp | None]:
    """Every Paddle name that loads, with the op that it becomes."""
    return dict.fromkeys(REWRITTEN) | _schemas()


def _base_name(record: Record) -> str:
    return record.name.removeprefix("pd_op.").removesuffix("_")


def build_module(
    records: list[Record], dims: Any = None, *, training: bool = False, saved_in_training: bool = False
) -> ModuleOp:
    """Eval mode sets `use_global_stats`, so only in a layer that was `saved_in_training` does it mean frozen."""
    notes = [record.attributes for record in records if record.name == NOTES]
    if notes:  # we exported it, and the notes hold what its assertion checks
        records = [record for record in records if record.name not in (NOTES, "pd_op.assert")]
    _refuse_unknown(records)
    declared = _declared(records, sort_weights=not notes)
    signature = _noted(notes[0], declared, records) if notes else Signature(declared)
    flags = ("is_test",) if saved_in_training else ("is_test", "use_global_stats")
    importer = _Importer(signature.with_dims(dims or {}), [each.name for each in declared], flags if training else ())
    with importer.tracer:
        for index, record in enumerate(records):
            try:
                importer.add(record)
            except Error as error:
                raise Error(f"op {index} ({record.name}): {error}") from error
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                raise Error(f"op {index} ({record.name}) is damaged ({type(error).__name__}: {error!s:.80})") from error
        return importer.finish()


def _refuse_unknown(records: list[Record]) -> None:
    known = loadable()
    unknown = sorted({r.name for r in records if r.name not in _STRUCTURAL and _base_name(r) not in known})
    unknown.sort(key=lambda name: name not in _CONTROL_FLOW)
    if unknown:
        names = ", ".join(repr(name[:60])[1:-1] for name in unknown[:12]) + ", ..." * (len(unknown) > 12)
        loops = "; control flow is not supported, so unroll loops before saving" * (unknown[0] in _CONTROL_FLOW)
        raise Error(
            f"unsupported {'ops' if unknown[1:] else 'op'}: {names}{loops}. `xdsl-paddle ops` lists those that load"
        )


def _declared(records: list[Record], *, sort_weights: bool) -> list[Argument]:
    inputs: list[Argument] = []
    weights: dict[str, Argument] = {}
    for record in records:
        if record.name in ("pd_op.data", "builtin.parameter"):
            need(len(record.results) == 1, f"{record.name} must have one result")
            result, name = record.results[0], record.attributes.get("name")
            if record.name == "pd_op.data":
                inputs.append(Argument.declared(name, result.shape, result.dtype))  # pyright: ignore
            else:
                role = "parameter" if record.attributes["trainable"] else "buffer"
                weight = Argument.declared(name, result.shape, result.dtype, role)  # pyright: ignore
                need(weights.setdefault(weight.name, weight) == weight, f"two parameters are named {name!r}")
    return [*inputs, *(weights[name] for name in (sorted(weights) if sort_weights else weights))]


def _noted(notes: Any, declared: list[Argument], records: list[Record]) -> Signature:
    try:
        return from_notes(notes, Signature(declared).arguments, sum(r.name == "pd_op.fetch" for r in records))
    except (Error, LookupError, TypeError, ValueError, AttributeError) as error:
        raise Error(f"the notes under {NOTES!r} do not fit the program: {error!s:.200}") from error


class _Importer:
    def __init__(self, signature: Signature, names: list[str], cleared_for_training: tuple[str, ...]):
        self.tracer, self.cleared_for_training = Tracer(signature), cleared_for_training
        self.arguments = dict(zip(names, self.tracer.inputs, strict=True))
        self.values: dict[int | None, Any] = {None: None}
        self.constants: dict[int | None, Any] = {}  # as the file has them, not yet rounded to the tensor's dtype
        self.stopped: set[int | None] = set()
        self.outputs: list[tuple[int, Tensor]] = []
        self.updates: dict[str, Tensor] = {}

    def add(self, record: Record) -> None:
        for id in record.operands:
            need(id in self.values, f"it uses the value %{id}, which no earlier op defines")
        operands = [self.values[id] for id in record.operands]
        results = dict(enumerate(self._results(record, operands)))
        if _base_name(record) in ECHOES:
            results[ECHOES[_base_name(record)]] = operands[0]
        # Paddle spreads the flag to all that depends on flagged values alone. It means `detach` only where it starts.
        flows = any(id not in self.stopped and _is_float(self.values[id]) for id in record.operands)
        detaches = (flows and record.name not in _STRUCTURAL) or _base_name(record) in DETACHING
        main = self._main_result(record)
        for index, result in enumerate(record.results):
            value = _UNAVAILABLE if results.get(index) is None else results[index]
            need(result.id not in self.values, f"it defines the value %{result.id} a second time")
            if result.stop_gradient:
                self.stopped.add(result.id)
                if detaches and index == main and type(value) is Tensor and _is_float(value):
                    value = pd.share_data(value)
            if index == main and type(value) is Tensor and result.shape is not None and not result.omitted:
                need(value.dtype == result.dtype, f"its result is {value}, but the file says {result.dtype}")
            self.values[result.id] = value
        if record.name in ("pd_op.full", "pd_op.full_int_array") and results[0].size == _length(record):
            self.constants[record.results[0].id] = record.attributes["value"]
        if record.name.endswith("_") and (target := OVERWRITES.get(_base_name(record), 0)) is not None:
            self.values[record.operands[target]] = self.values[record.results[0].id]
            self.constants.pop(record.operands[target], None)

    def _main_result(self, record: Record) -> int:
        op = _schemas().get(_base_name(record))
        return op.results.index("out") if op and "out" in op.results else 0

    def _results(self, record: Record, operands: list[Any]) -> list[Any]:
        attributes = {key: value for key, value in record.attributes.items() if key not in IGNORED}
        name = _base_name(record)
        match record.name:
            case "pd_op.data" | "builtin.parameter":
                return [self.arguments[attributes["name"]]]
            case "pd_op.fetch" | "builtin.shadow_output":
                need(type(operands[0]) is Tensor, f"an output must be a tensor, and this is {operands[0]}")
                self.outputs.append((int(attributes.get("col", len(self.outputs))), operands[0]))
                return operands
            case "builtin.combine":
                return [operands]
            case "builtin.split" if operands[0] is _UNAVAILABLE:
                return []
            case "builtin.split" | "builtin.slice":
                need(type(operands[0]) is list, f"it needs a list of tensors, and this is {operands[0]}")
                return [operands[0][attributes["index"]]] if record.name == "builtin.slice" else operands[0]
        if name in REWRITTEN:
            return [REWRITTEN[name](operands, attributes)]
        op = _schemas()[name]
        args = attributes | self._bind_operands(op, record, attributes)
        adapt(op.name.removeprefix("pd."), args, op.names)
        if isinstance(op, GradOp):
            return self._gradients(op, record, args)
        args |= {flag: False for flag in self.cleared_for_training if flag in op.names}
        running = self._running_statistics(op, args) if self.cleared_for_training else {}
        # A layer that is used twice updates its statistics twice.
        args |= {operand: self.updates[weight] for operand, weight in running.items() if weight in self.updates}
        results = op(**args)
        results = list(results) if type(results) is tuple else [results]
        self.updates |= {weight: results[op.results.index(f"{operand}_out")] for operand, weight in running.items()}
        return results

    def _running_statistics(self, op: Op[object] | GradOp, args: dict[str, Any]) -> dict[str, str]:
        """The weights that a call updates, by the name of the operand."""
        weights = [weight.name for weight in self.tracer.signature.weights] if _updated(op) else []
        return {name: weight for name in _updated(op) for weight in weights if self.arguments[weight] is args[name]}

    def _bind_operands(self, op: Op[object] | GradOp, record: Record, attributes: dict[str, Any]) -> dict[str, Any]:
        """Tensors come first. Any further operands are attributes that Paddle passes as tensors."""
        if listed := OPERANDS.get(_base_name(record)):
            names = listed.split()
        else:
            tensors = (
                [*op.needs, op.params[len(op.needs)]]
                if isinstance(op, GradOp)
                else [p for p in op.params if p.is_tensor]
            )
            rest = [p for p in op.params if not p.is_tensor and p not in tensors and p.name not in attributes]
            names = [param.name for param in (*tensors, *(p for p in rest if p.kind.numeric))]
        need(
            len(record.operands) <= len(names),
            f"it has {len(record.operands)} operands, and takes at most {len(names)}",
        )
        args: dict[str, Any] = {}
        for name, id in zip(names, record.operands, strict=False):
            param = op.names.get(name)
            as_constant = param is not None and not param.is_tensor and param.kind is not SHAPE_OF
            if name != "_" and (id is not None or (param and param.optional)):
                args[name] = self.constants[id] if as_constant and id in self.constants else self.values[id]
                need(args[name] is not _UNAVAILABLE, f"its operand {name} is {_UNAVAILABLE}")
        return args

    def _gradients(self, op: GradOp, record: Record, args: dict[str, Any]) -> list[Any]:
        # A forward result leads to the forward call, which has what Paddle's grad op does not receive.
        for name in op.forward.results:
            if type(saved := args.get(name)) is Tensor and saved.source and saved.source.op is op.forward:
                args = {key: value for key, value in saved.source.args.items() if key in op.names} | args
                if name not in op.names:
                    del args[name]
        first = args.get(op.operands[0])
        if type(first) is Tensor and op.names[op.operands[0]].kind is SHAPE_OF and first.dtype != args["g"].dtype:
            args["x_dtype"] = first.dtype
        primals = op.primals(op.bind(**args))
        floating = op.floating(primals)
        # Paddle has a result for each operand that it can differentiate, even for one that is absent.
        slots = [name for name in op.operands if name in floating or primals[name] is None]
        slots = [name for name in slots if name not in _updated(op.forward)][: len(record.results)]
        wanted = [
            name for name, result in zip(slots, record.results, strict=False) if name in floating and not result.omitted
        ]
        grads = iter(op(**args, wrt=None if wanted == floating else wanted) if wanted else ())
        taken = {name: [next(grads) for _ in flatten([primals[name]])] for name in wanted}
        return [
            None if name not in taken else taken[name] if type(primals[name]) is list else taken[name][0]
            for name in slots
        ]

    def finish(self) -> ModuleOp:
        need(self.outputs, "the program has no outputs")
        outputs = [tensor for _, tensor in sorted(self.outputs, key=lambda output: output[0])]
        self.tracer.signature.updates |= dict(enumerate(self.updates, len(outputs)))
        self.tracer.finish([*outputs, *self.updates.values()])
        return self.tracer.module


def _updated(op: Schema) -> list[str]:
    """The operands that are running statistics. As in Paddle, the new value of `mean` is the result `mean_out`."""
    return [name for name in op.names if f"{name}_out" in op.results]


def _is_float(value: Any) -> bool:
    return any(type(item) is Tensor and item.dtype in FLOATS for item in flatten([value]))


def _length(record: Record) -> int:
    value = record.attributes["value"]
    return len(value) if isinstance(value, list) else 1
