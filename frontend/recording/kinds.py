"""Which functions are known: Paddle's ops, pure functions, and questions about the process."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import builtins
import inspect
import itertools
import math
import os
from collections import OrderedDict, defaultdict, deque
from types import BuiltinFunctionType, FunctionType, SimpleNamespace

import numpy as np
import paddle

_OP_MODULES = (
    *("paddle.tensor.", "paddle.nn.functional.", "paddle.fft.", "paddle.signal.", "paddle.vision.ops."),
    *("paddle.geometric.", "paddle.incubate.nn.functional.", "paddle.base.libpaddle.pir.ops."),
    *("paddle.base.libpaddle.eager.ops.", "paddle.base.dygraph.generated_tensor_methods_patch."),
    *("paddle.base.dygraph.math_op_patch.", "paddle.base.dygraph.tensor_patch_methods."),
)
# These take or give lists of tensors, or no tensor at all, and are followed as ordinary Python.
_NOT_OPS = frozenset({"is_tensor", "create_array", "array_write", "array_read", "array_length"})
_IMPURE_NUMPY = ("load", "save", "from", "gen", "mem", "set", "get", "empty", "vectorize", "apply", "to", "dump")


def _named(module: object, names: str) -> set[object]:
    return {getattr(module, name) for name in names.split() if hasattr(module, name)}


# Each is asked again at every call, and must answer as it did.
QUESTIONS = {
    *_named(paddle, "in_dynamic_mode get_default_dtype get_device get_flags get_cudnn_version"),
    *(getattr(paddle, name) for name in dir(paddle) if name.startswith("is_compiled_with")),
    *_named(paddle.base.framework, "in_dygraph_mode in_pir_mode in_dynamic_or_pir_mode _current_expected_place_"),
    *_named(paddle.base.dygraph.base, "in_to_static_mode in_sot_simulation_mode"),
    *_named(paddle.device, "get_all_custom_device_type is_compiled_with_custom_device"),
    *_named(paddle.distributed, "get_world_size get_rank is_initialized"),
    os.getenv,
}
# They switch gradients on or off, which each node notes.
GRADIENT_MODES = (paddle.no_grad, paddle.enable_grad, paddle.set_grad_enabled)
# They move the elements of their arguments about, and never look into one.
STRUCTURAL = {
    *_named(builtins, "list tuple dict enumerate zip reversed iter"),
    *_named(itertools, "chain product zip_longest islice pairwise permutations combinations"),
    *(OrderedDict, deque),
}
# They keep their arguments as they are.
HOLDERS = {slice, SimpleNamespace, defaultdict, object, itertools.repeat, callable, issubclass}
ARITHMETIC = {
    *_named(builtins, "int float abs round pow"),
    *(function for function in vars(math).values() if callable(function)),
}
PURE = {
    *ARITHMETIC,
    *_named(builtins, "range str repr format complex divmod ord chr bin hex bytes set frozenset"),
    *_named(paddle, "finfo iinfo CPUPlace Size is_grad_enabled"),
    *_named(np, "finfo iinfo dtype"),
    *_named(paddle.base.data_feeder, "convert_dtype"),
    *_named(paddle.base.framework, "convert_np_dtype_to_dtype_"),
}
# Following a call into these would only end further from the user's line.
NOT_FOLLOWED = frozenset({"numpy", "scipy", "sklearn", "PIL", "matplotlib", "pandas", "logging", "random", "threading"})
# They look at a function, which must stay the same one.
INTROSPECTION = {inspect.signature, inspect.getfullargspec, inspect.isfunction, inspect.ismethod, inspect.isclass}


def is_paddle_op(function: object) -> bool:
    """Whether it is one of Paddle's functions from tensors to tensors, which is recorded as one node."""
    if not isinstance(function, FunctionType | BuiltinFunctionType):
        return False
    return f"{function.__module__}.".startswith(_OP_MODULES) and function.__name__ not in _NOT_OPS


def is_pure_numpy(function: object) -> bool:
    if isinstance(function, np.ufunc):
        return True
    name = getattr(function, "__name__", "")
    if not isinstance(name, str) or name.startswith(_IMPURE_NUMPY):
        return False
    return vars(np).get(name) is function or vars(np.linalg).get(name) is function
