"""The grad op of a forward op, made from what the forward op says that it needs."""

from collections.abc import Callable
from dataclasses import replace
from inspect import signature
from typing import Any

from .context import Context, Typed, current
from .dims import Shape
from .dtypes import FLOATS, DType, describe
from .errors import Error, need
from .params import NAMES, SHAPE_OF, TENSOR, TENSORS, Param
from .schema import Call, Op, flatten, map_tensors
from .tape import Tape, pull_back
from .tensor import Tensor


class GradOp(Op[list[Tensor]]):
    """Takes what it needs of the forward call, a cotangent for each result, and the forward op's attributes.

    It returns the gradients of the operands that `wrt` names, by default all floating-point ones. An operand that
    it receives in no form is taken to have the cotangent's shape.
    """

    def __init__(self, forward: Op[Any]):
        self.forward, self.name = forward, f"{forward.name}_grad"
        self.primitive = self.elementwise = self.broadcasts = False
        self.results, self.returns_list, self.grad_needs = ("grads",), True, None
        self.operands = [param.name for param in forward.params if param.kind.differentiable]
        self.cotangents = ["g" if name == "out" else f"{name}_grad" for name in forward.results]
        tensors = ", ".join(param.name for param in forward.params if param.is_tensor)
        self.needs = [
            self._need(text.strip()) for text in (forward.grad_needs or "").replace("*", tensors).split(",") if text
        ]
        several = len(self.cotangents) > 1
        kind = TENSORS if forward.returns_list else TENSOR
        g, *others = (
            Param(name, kind, None, True) if several else Param(name, kind)
            for name in sorted(self.cotangents, key=lambda name: name != "g")
        )
        attributes = [param for param in forward.params if not param.is_tensor]
        x_dtype = Param.declared("x_dtype", DType | None, None)  # where it is neither received nor that of `g`
        self.params = [*self.needs, g, *attributes, *others, Param("wrt", NAMES, None, True), x_dtype]

    def _need(self, text: str) -> Param:
        name = text.removeprefix("shape(").removesuffix(")")
        if name in self.forward.results:
            return Param(name, TENSOR)
        need(name in self.forward.names, f"{self.forward.name} has no operand or result {name!r} for its grad op")
        return self.forward.names[name] if name == text else replace(self.forward.names[name], kind=SHAPE_OF)

    def leading_tensor(self, given: dict[str, Any]) -> Tensor | None:
        lead = given.get(self.operands[0]) if self.operands else None
        if lead is not None and type(lead) is not Tensor and self.names[self.operands[0]].kind is SHAPE_OF:
            return Tensor(SHAPE_OF.coerce(lead, None), self._cotangent(given).dtype, current().facts)
        return flatten([lead])[0] if type(lead) in (Tensor, list) else self._cotangent(given)

    def _cotangent(self, args: dict[str, Any]) -> Tensor:
        for value in flatten(args.get(name) for name in ("g", *self.cotangents)):
            if type(value) is Tensor:
                return value
        raise Error(f"{self.name} needs a cotangent")

    def floating(self, primals: dict[str, Any]) -> list[str]:
        """The operands of a forward call that have a gradient."""
        firsts = ((name, flatten([primals[name]])[0]) for name in self.operands)
        return [name for name, value in firsts if type(value) is Tensor and value.dtype in FLOATS]

    def for_call(self, call: Call, results: list[Tensor], given: list[Any], wanted: list[str]) -> list[Tensor]:
        """Call this op as the reverse of `call`."""
        from .pd.sources import zeros_like  # ops are declared with this module

        args = dict(call.args)
        if self.forward.returns_list:
            args["g"] = [zeros_like(out) if g is None else g for out, g in zip(results, given, strict=True)]
        else:
            args.update(zip(self.forward.results, results, strict=True))
            args.update(zip(self.cotangents, given, strict=True))
        first = self.operands[0]
        unseen = first not in self.names or self.names[first].kind is SHAPE_OF
        dtype = flatten([args[first]])[0].dtype if unseen else None
        args["x_dtype"] = dtype if unseen and dtype != self._cotangent(args).dtype else None
        args["wrt"] = None if wanted == self.floating(call.args) else tuple(wanted)
        for param in self.needs:
            if param.kind is SHAPE_OF and type(args[param.name]) is Tensor:
                args[param.name] = args[param.name].shape
        return current().run(Call(self, {name: args[name] for name in self.names}))

    def primals(self, call: Call, stand_in: Callable[[Shape, DType], Tensor] | None = None) -> dict[str, Any]:
        """The forward call's arguments, with a stand-in for each operand that this op does not receive."""
        g = self._cotangent(call.args)
        stand_in = stand_in or (lambda shape, dtype: Tensor(shape, dtype, g.facts))
        primals: dict[str, Any] = {}
        for name, param in self.forward.names.items():
            value = call.args.get(name, None if param.optional else g.shape)
            if param.is_tensor and type(value) is tuple:
                dtype = call.args["x_dtype"] if name == self.operands[0] else None
                value = stand_in(value, g.dtype if dtype is None else dtype)
            primals[name] = value
        return primals

    def wanted(self, call: Call, primals: dict[str, Any]) -> list[str]:
        floating, wrt = self.floating(primals), call.args["wrt"]
        if not floating or (wrt is not None and (not wrt or list(wrt) != [name for name in floating if name in wrt])):
            raise Error(f"wrt must name floating-point operands in their order, out of {floating}")
        return floating if wrt is None else list(wrt)

    def check(self, call: Call, primals: dict[str, Any]) -> bool:
        """Require that each cotangent has its result's type. Tells whether the forward call is in core form."""
        with Context(current().facts) as inference:
            results = self.forward.expand(Call(self.forward, primals))
        lists = self.forward.returns_list
        given = call.args["g"] if lists else [call.args[name] for name in self.cotangents]
        if len(given) != len(results):
            raise Error(f"{len(results)} cotangents are needed")
        saved = [] if lists else [call.args.get(name) for name in self.forward.results]
        for result, tensor in (*zip(results, given, strict=True), *zip(results, saved, strict=False)):
            if tensor is not None:
                if (tensor.dtype, tensor.ndim) != (result.dtype, len(result.shape)):
                    raise Error(f"{tensor} does not match the forward result, {describe(result.shape, result.dtype)}")
                for size, expected in zip(tensor.shape, result.shape, strict=True):
                    inference.facts.require(size, "==", expected)
        return not self.forward.primitive or type(results[0]) is Typed

    def expand(self, call: Call) -> list[Any]:
        """Only the result types: `lowering` and `interp` each say for themselves what the values are."""
        primals = self.primals(call)
        self.check(call, primals)
        return [Typed(x.shape, x.dtype) for x in flatten(primals[name] for name in self.wanted(call, primals))]

    def derive(self, call: Call) -> list[Tensor]:
        """Differentiate the forward body, by calling the grad ops of the ops in it."""
        from .pd.sources import full  # ops are declared with this module

        missing = [name for name in self.operands if name not in self.names]
        if missing and any(param.name in self.forward.results for param in self.needs):
            raise Error(f"it has no rule, and cannot be derived from the forward op without {missing[0]}")
        primals = self.primals(call, lambda shape, dtype: full(shape, 0, dtype))
        primals = {name: map_tensors(Tensor.alias, value) for name, value in primals.items()}
        with Tape(current()) as tape:
            results = self.forward.expand(Call(self.forward, primals))
        need(type(results[0]) is Tensor, "it is not primitive and has no rule")
        given = flatten(call.args[name] for name in self.cotangents)
        # A size that depends on data gets a new symbol each time that the body runs.
        seeds = [
            (out, g if g.shape == out.shape else g.reshape(out.shape))
            for out, g in zip(results, given, strict=True)
            if g is not None
        ]
        return pull_back(tape.steps, seeds, flatten(primals[name] for name in self.wanted(call, primals)))


class Formula:
    """A function for a grad op. It names the op's parameters that it uses, and returns a gradient per operand."""

    def __init__(self, op: GradOp, function: Callable[..., Any]):
        need(callable(function) and not isinstance(function, Formula), f"{function!r:.40} is not a plain function")
        self.op, self.function = op, function
        self.uses = list(signature(function).parameters)
        for name in self.uses:
            need(name in op.names, f"{op.name} has no parameter {name!r}; it has {', '.join(op.names)}")

    def covers(self, call: Call) -> bool:
        """Whether it uses every cotangent in `call`. One for a saved statistic appears only at higher order."""
        return all(name == "g" or call.args[name] is None or name in self.uses for name in self.op.cotangents)

    def __call__(self, args: dict[str, Any]) -> dict[str, Any] | None:
        """The gradients by operand name, or None if the function leaves this case to the forward body."""
        grads = self.function(**{name: args[name] for name in self.uses})
        if grads is NotImplemented:
            return None
        takes_list = self.op.forward.names[self.op.operands[0]].kind is TENSORS
        grads = grads if type(grads) is tuple or (type(grads) is list and not takes_list) else (grads,)
        if len(grads) != len(self.op.operands):
            raise Error(f"its rule must return a gradient for each of {', '.join(self.op.operands)}, not {len(grads)}")
        return dict(zip(self.op.operands, grads, strict=True))
