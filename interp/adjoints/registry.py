"""The table of adjoints."""

from ...dialects.core.grad_op import Formula
from ...dialects.core.table import OpTable

ADJOINTS = OpTable(Formula)
adjoint = ADJOINTS.register
