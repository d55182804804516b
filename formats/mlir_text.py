"""Reads `pd` IR text."""

from collections.abc import Sequence
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.dialects.func import Func
from xdsl.parser import Parser
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import DiagnosticException, ParseError

from ..dialects import pd
from ..dialects.builder import Builder
from ..dialects.dtypes import tensor_type
from ..dialects.errors import Error, need
from ..dialects.schema import Op
from ..dialects.signature import Signature, main_function


def parse_module(text: str, ops: Sequence[Op[Any]] = (), dims: Any = None) -> ModuleOp:
    """`ops` are a user's own ops that the text may hold."""
    need(all(isinstance(op, Op) for op in ops), "ops must hold functions that are decorated with pdx.op")
    context = Context()
    for dialect in (Builtin, Func):
        context.load_dialect(dialect)
    for op in pd.with_grad_ops([*pd.OPS.values(), *ops]).values():
        context.load_op(op.ir_class)
    try:
        module = Parser(context, text).parse_module()
        main_function(module)
        module.verify()
    except ParseError as error:
        line = text.count("\n", 0, error.span.start) + 1
        source = text.split("\n")[line - 1].strip()
        raise Error(
            f"line {line}: {error.msg[:300]}" + (f"\n  {source[:160]}" if source.isprintable() else "")
        ) from None
    except DiagnosticException as error:
        raise Error(str(error)[:600]) from None
    except RecursionError:
        raise Error("it is nested too deeply") from None
    except Error:
        raise
    except Exception as error:  # xDSL's parser lets errors of many kinds out when its input is damaged
        raise Error(f"it is not valid MLIR ({type(error).__name__}: {error!s:.200})") from None
    func = main_function(module)
    signature = Signature.read(func).with_dims(dims or {})
    for value, argument in zip(func.args, signature.arguments, strict=True):
        if dims and value.type != (fixed := tensor_type(argument.shape, argument.dtype)):
            Rewriter.replace_value_with_new_type(value, fixed)
    if dims:
        signature.write(func)
    Builder(func).analyse()  # finds what the verifier, which sees one op at a time, cannot
    return module
