import numpy as np
from case import Case, integer, real

CASES = [
    Case("sin", real("a"), numpy=np.sin),
    Case("sin", integer("a"), numpy=np.sin),
    Case("cos", real("a"), numpy=np.cos),
    Case("tanh", real("a"), numpy=np.tanh),
    Case("atan", real("a"), numpy=np.arctan),
    Case("sinh", real("a", "b"), numpy=np.sinh),
    Case("cosh", real("a", "b"), numpy=np.cosh),
    Case("stanh", real("a"), scale_a=0.5, scale_b=2.0, numpy=lambda x: 2 * np.tanh(x / 2)),
    Case("asin", real("a", "b", low=-0.9, high=0.9), numpy=np.arcsin),
    Case("acos", real("a", "b", low=-0.9, high=0.9), numpy=np.arccos),
    Case("asinh", real("a", "b"), numpy=np.arcsinh),
    Case("acosh", real("a", "b", low=1.2, high=4.0), numpy=np.arccosh),
    Case("atanh", real("a", "b", low=-0.9, high=0.9), numpy=np.arctanh),
    Case("tan", real("a", low=-1.3, high=1.3), numpy=np.tan),
]
