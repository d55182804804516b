"""The grad op of a forward op, made from what the forward op saves for it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias, cast

from ..errors import Error, need
from ..shapes.dims import Shape
from .dtypes import FLOATS, DType, describe
from .handler import Expansion, Handler, ResultType, current, is_core_form
from .inference import expand_for_types
from .params import NAMES, SHAPE_OF, TENSOR, TENSORS, Param
from .registry import ops
from .schema import Arguments, Call, Schema, Step, flatten, map_tensors
from .table import OpFunction
from .tape import Tape, pull_back, reshaped, zeros_like
from .tensor import Tensor
from .traits import Random
from .user_code import entry_point


class shape_of(NamedTuple):
    """An operand of which a grad op needs only the shape, so that its buffer need not be kept."""

    name: str


Saved: TypeAlias = str | shape_of


class GradOp(Schema):
    """Takes what the forward call saved, a cotangent for each result, and the forward op's attributes.

    It returns the gradients of the operands that `wrt` names, by default all floating-point ones. An operand that
    it receives in no form is taken to have the cotangent's shape. So `softmax`, which saves `["out"]`, has
    `softmax_grad(out, g, axis, wrt)`.
    """

    def __init__(self, forward: Schema, saves: Sequence[Saved]):
        self.forward = forward
        self.operands = [param.name for param in forward.params if param.kind.differentiable]
        self.cotangents = ["g" if name == "out" else f"{name}_grad" for name in forward.results]
        self.takes_list = bool(self.operands) and forward.names[self.operands[0]].kind is TENSORS
        self.needs = [self._saved_param(saved) for saved in saves]
        kind = TENSORS if forward.returns_list else TENSOR
        if len(self.cotangents) == 1:
            g = Param(self.cotangents[0], kind)
            others = []
        else:
            g, *others = (Param(name, kind, None, True) for name in sorted(self.cotangents, key=lambda n: n != "g"))
        attributes = [param for param in forward.params if not param.is_tensor]
        x_dtype = Param.declared("x_dtype", DType | None, None)  # where it is neither received nor that of `g`
        params = [*self.needs, g, *attributes, *others, Param("wrt", NAMES, None, True), x_dtype]
        traits = [Random] if forward.has(Random) else []
        super().__init__(f"{forward.name}_grad", params, ["grads"], traits, returns_list=True)

    def _saved_param(self, saved: Saved) -> Param:
        if isinstance(saved, shape_of):
            return replace(self.forward.names[saved.name], kind=SHAPE_OF)
        if saved in self.forward.results:
            return Param(saved, TENSOR)
        return self.forward.names[saved]

    @entry_point
    def __call__(self, *args: object, **kwargs: object) -> list[Tensor]:
        return current().run(self.bind(*args, **kwargs))

    def leading_tensor(self, given: Arguments) -> Tensor | None:
        lead = given.get(self.operands[0]) if self.operands else None
        if type(lead) in (Tensor, list):
            return flatten([lead])[0]
        if lead is not None and self.names[self.operands[0]].kind is SHAPE_OF:
            return Tensor(cast(Shape, SHAPE_OF.coerce(lead, None)), self._cotangent(given).dtype, current().facts)
        return self._cotangent(given)

    def _cotangent(self, args: Arguments) -> Tensor:
        for value in flatten(args.get(name) for name in ("g", *self.cotangents)):
            if type(value) is Tensor:
                return value
        raise Error(f"{self.name} needs a cotangent")

    def floating(self, primals: Arguments) -> list[str]:
        """The operands of a forward call that have a gradient."""
        firsts = ((name, flatten([primals[name]])[0]) for name in self.operands)
        return [name for name, value in firsts if type(value) is Tensor and value.dtype in FLOATS]

    def reverse(
        self, step: Step, cotangents: Sequence[Tensor | None], active: Collection[Tensor]
    ) -> Iterable[tuple[Tensor, Tensor]]:
        """Call this op as the reverse of `step`, and pair each `active` operand with its gradient."""
        call, results = step
        floating = self.floating(call.args)
        wanted = [name for name in floating if any(x in active for x in flatten([call.args[name]]))]
        if not wanted:
            return ()
        args = dict(call.args)
        if self.forward.returns_list:
            args["g"] = [zeros_like(out) if g is None else g for out, g in zip(results, cotangents, strict=True)]
        else:
            args.update(zip(self.forward.results, results, strict=True))
            args.update(zip(self.cotangents, cotangents, strict=True))
        args["wrt"] = None if wanted == floating else tuple(wanted)
        args["x_dtype"] = self._unseen_dtype(args)
        for param in self.needs:
            if param.kind is SHAPE_OF and type(args[param.name]) is Tensor:
                args[param.name] = args[param.name].shape
        grads = current().run(Call(self, {name: args[name] for name in self.names}))
        return zip(flatten(call.args[name] for name in wanted), grads, strict=True)

    def _unseen_dtype(self, args: Arguments) -> DType | None:
        """The dtype of the first operand, if neither a saved tensor nor the cotangent shows it."""
        first = self.operands[0]
        if first in self.names and self.names[first].kind is not SHAPE_OF:
            return None
        dtype = flatten([args[first]])[0].dtype
        if dtype == self._cotangent(args).dtype:
            return None
        return dtype

    def primals(self, call: Call, stand_in: Callable[[Shape, DType], Tensor] | None = None) -> Arguments:
        """The forward call's arguments, with a stand-in for each operand that this op does not receive."""
        g = self._cotangent(call.args)
        stand_in = stand_in or (lambda shape, dtype: Tensor(shape, dtype, g.facts))
        primals: Arguments = {}
        for name, param in self.forward.names.items():
            value = call.args.get(name)
            if name not in call.args and not param.optional:
                value = g.shape
            if param.is_tensor and type(value) is tuple:
                dtype = g.dtype
                if name == self.operands[0] and call.args["x_dtype"] is not None:
                    dtype = call.args["x_dtype"]
                value = stand_in(value, dtype)
            primals[name] = value
        return primals

    def wanted(self, call: Call, primals: Arguments) -> list[str]:
        floating = self.floating(primals)
        wrt = call.args["wrt"]
        wanted = floating
        if wrt is not None:
            wanted = list(wrt)
        if not wanted or wanted != [name for name in floating if name in wanted]:
            raise Error(f"wrt must name floating-point operands in their order, out of {floating}")
        return wanted

    def check(self, call: Call, primals: Arguments) -> bool:
        """Require that each cotangent has its result's type. Tells whether the forward call is in core form."""
        results = expand_for_types(Call(self.forward, primals), current().facts)
        if self.forward.returns_list:
            given = call.args["g"]
            saved = []
        else:
            given = [call.args[name] for name in self.cotangents]
            saved = [call.args.get(name) for name in self.forward.results]
        need(len(given) == len(results), f"{len(results)} cotangents are needed")
        for result, tensor in (*zip(results, given, strict=True), *zip(results, saved, strict=False)):
            if tensor is not None:
                require_type(tensor, result)
        return not self.forward.primitive or is_core_form(results)

    def expand(self, call: Call) -> Expansion:
        """Only the result types: `lowering` and `interp` each say for themselves what the values are."""
        primals = self.primals(call)
        self.check(call, primals)
        return [ResultType(x.shape, x.dtype) for x in flatten(primals[name] for name in self.wanted(call, primals))]

    def derive(self, call: Call, tape: Callable[[Handler], Tape] = Tape) -> list[Tensor]:
        """Differentiate the forward body, by calling the grad ops of the ops in it."""
        missing = [name for name in self.operands if name not in self.names]
        if missing and any(param.name in self.forward.results for param in self.needs):
            raise Error(f"it has no rule, and cannot be derived from the forward op without {missing[0]}")
        primals = self.primals(call, lambda shape, dtype: ops.full(shape, 0, dtype))
        primals = {name: map_tensors(current().alias, value) for name, value in primals.items()}
        with tape(current()) as recording:
            results = self.forward.expand(Call(self.forward, primals))
        need(not is_core_form(results), "it is not primitive and has no rule")
        given = flatten(call.args[name] for name in self.cotangents)
        # A size that depends on data gets a new symbol each time that the body runs.
        seeds = [
            (out, reshaped(g, out.shape))
            for out, g in zip(cast(list[Tensor], results), given, strict=True)
            if g is not None
        ]
        return pull_back(recording.steps, seeds, flatten(primals[name] for name in self.wanted(call, primals)))


def require_type(tensor: Tensor, result: Tensor | ResultType) -> None:
    """Require that a cotangent, or a saved result, has the type of the forward result."""
    if (tensor.dtype, tensor.ndim) != (result.dtype, len(result.shape)):
        raise Error(f"{tensor} does not match the forward result, {describe(result.shape, result.dtype)}")
    for size, expected in zip(tensor.shape, result.shape, strict=True):
        current().facts.require(size, "==", expected)


class Formula(OpFunction):
    """A function for a grad op, which returns a gradient for each operand of the forward op."""

    def __init__(self, op: GradOp, function: Callable[..., object]):
        super().__init__(op, function)
        self.grad = op

    def covers(self, call: Call) -> bool:
        """Whether it uses every cotangent in `call`. One for a saved statistic appears only at higher order."""
        return all(name == "g" or call.args[name] is None or name in self.uses for name in self.grad.cotangents)

    def gradients(self, args: Arguments) -> Arguments | None:
        """Return the gradients by operand name, or None if the function leaves this case to the forward body."""
        returned = self.function(**{name: args[name] for name in self.uses})
        if returned is NotImplemented:  # None is no refusal here: it stands for zeros
            return None
        operands = self.grad.operands
        is_several = type(returned) is tuple or (type(returned) is list and not self.grad.takes_list)
        grads = cast(Sequence[object], returned) if is_several else [returned]
        if len(grads) != len(operands):
            raise Error(f"its rule must return a gradient for each of {', '.join(operands)}, not {len(grads)}")
        return dict(zip(operands, grads, strict=True))
