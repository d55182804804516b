"""A whole back end for `pdx.Target.MINIMAL` without loops, in NumPy. Copy it, and put your own kernels in the table.

xdsl-paddle vectors --target minimal -o vectors
xdsl-paddle qualify vectors examples/numpy_back_end.py:run
"""

import numpy as np
from xdsl.ir import SSAValue


def along(axis, key):
    return (*[slice(None)] * axis, key)


def index_add(x, index, add_value, axis=0):
    result = x.copy()
    np.add.at(result, along(axis, index), add_value)
    return result


def reduce_sum(x, axis=(), dtype=None, keepdim=False):
    """Added one by one in float32, a long sum would drift."""
    return x.sum(axis, "float64" if x.dtype.kind == "f" else dtype, keepdims=keepdim).astype(x.dtype)


def reduce_max(x, axis=(), keepdim=False):
    return x.max(axis, keepdims=keepdim, initial=-np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)


def matmul(x, y, transpose_x=False, transpose_y=False):
    return (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)


# A parameter that is at its default is left out of the call.
def uniform(shape, seed, dtype="float32", call_seed=0):
    return np.random.default_rng([abs(int(seed)), int(call_seed) % 2**64]).random(tuple(shape), dtype)


KERNELS = {
    "pd.full": lambda shape, value, dtype="float32": np.full(shape, value, dtype),
    "pd.assign_value": lambda shape, dtype, values: np.array(values, dtype).reshape(shape),
    "pd.arange": lambda start, end, dtype="int64": np.arange(np.asarray(end).item(), dtype=dtype),
    "pd.uniform": uniform,
    "pd.shape": lambda input, dtype="int64": np.array(input.shape, dtype),
    "pd.reshape": lambda x, shape: x.reshape(shape),
    "pd.transpose": lambda x, perm: x.transpose(perm),
    "pd.expand": lambda x, shape: np.broadcast_to(x, shape),
    "pd.concat": lambda x, axis=0: np.concatenate(x, axis),
    "pd.strided_slice": lambda x, axes, starts, ends, strides: x[along(axes[0], slice(starts[0], ends[0], strides[0]))],
    "pd.index_select": lambda x, index, axis=0: x[along(axis, index)],
    "pd.index_add": index_add,
    "pd.add": lambda x, y: x + y,
    "pd.subtract": lambda x, y: x - y,
    "pd.multiply": lambda x, y: x * y,
    "pd.divide": lambda x, y: x / y,
    "pd.floor_divide": lambda x, y: x // y,
    "pd.remainder": lambda x, y: x % y,
    "pd.maximum": lambda x, y: np.maximum(x, y),
    "pd.floor": lambda x: np.floor(x),
    "pd.exp": lambda x: np.exp(x),
    "pd.log": lambda x: np.log(x),
    "pd.sqrt": lambda x: np.sqrt(x),
    "pd.sin": lambda x: np.sin(x),
    "pd.cos": lambda x: np.cos(x),
    "pd.equal": lambda x, y: x == y,
    "pd.less_than": lambda x, y: x < y,
    "pd.where": lambda condition, x, y: np.where(condition, x, y),
    "pd.cast": lambda x, dtype: x.astype(dtype),
    "pd.sum": reduce_sum,
    "pd.max": reduce_max,
    "pd.matmul": matmul,
}


def run(program, *inputs):
    main = program.module.body.block.first_op
    names = [attributes.data["pd.name"].data for attributes in main.arg_attrs or ()]
    weights = [program.parameters[name] for name in names[len(inputs) :]]
    values = dict(zip(main.args, [*inputs, *weights], strict=True))

    def given(argument):
        if isinstance(argument, list):
            return [values[each] for each in argument]
        return values[argument] if isinstance(argument, SSAValue) else argument

    *ops, end = main.body.ops
    with np.errstate(all="ignore"):
        for op in ops:
            result = KERNELS[op.name](**{name: given(argument) for name, argument in op.arguments().items()})
            values[op.results[0]] = np.asarray(result)
    return [values[result] for result in end.operands]
