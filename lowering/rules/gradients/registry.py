"""The table of gradient rules."""

from ....dialects.core.table import OpTable
from ..rule import GradientRule

RULES = OpTable(GradientRule)
rule = RULES.register
