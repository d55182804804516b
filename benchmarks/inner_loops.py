"""Counts the instructions in the inner loop of each x86 micro-kernel. It runs none of them, so any x86 CPU will do."""

import re
from collections import Counter

from xdsl_paddle.dialects.core.dtypes import FLOAT32
from xdsl_paddle.native.codegen import backend
from xdsl_paddle.native.cpu import x86
from xdsl_paddle.native.graph.nodes import Product
from xdsl_paddle.native.graph.operands import Operand
from xdsl_paddle.native.graph.views import View
from xdsl_paddle.native.kernels.matmul.contraction import write_contraction
from xdsl_paddle.native.kernels.matmul.tiling import Tiling

# LLVM's name for a CPU, its vectors, its unit for bfloat16, the instruction, and the multiply-adds of one
KERNELS = [
    ("znver3", "+avx", None, "vfmadd", 8),
    ("sapphirerapids", "+avx512f", None, "vfmadd", 16),
    ("znver4", "+avx512f", "dots", "vdpbf16ps", 32),
    ("sapphirerapids", "+avx512f", "tiles", "tdpbf16ps", 16 * 16 * 32),
]


def micro_kernel(name, vectors, unit):
    """The assembly for a whole tile."""
    cpu = x86.describe(name, vectors)._replace(bfloat16_unit=unit)
    matrix = Operand.of(View.new((1, 1), FLOAT32))
    tiling = Tiling.of(Product((1, 1), FLOAT32, [], matrix, matrix, matrix, in_bfloat16=bool(unit)), cpu)
    machine = backend.target_machine(name, "")
    text = machine.emit_assembly(backend.optimised([write_contraction(cpu, tiling)], machine))
    return text.partition(f"\ntile{tiling.rows}x{tiling.vectors}:")[2].partition(".Lfunc_end")[0].splitlines()


def inner_loop(lines, instruction):
    """The instructions of the shortest loop around the longest straight run of multiplications."""
    labels = {line.rstrip(":"): index for index, line in enumerate(lines) if line.startswith(".L")}
    jumps = ((re.fullmatch(r"\tj\w+\t(\S+)", line), index) for index, line in enumerate(lines))
    loops = [range(labels[jump[1]], index + 1) for jump, index in jumps if jump and labels[jump[1]] < index]
    products = [index for index, line in enumerate(lines) if line.startswith(f"\t{instruction}")]
    blocks = Counter(max(start for start in labels.values() if start < index) for index in products)
    ((hottest, _),) = blocks.most_common(1)
    loop = min((loop for loop in loops if hottest in loop), key=len)
    return [lines[index].split(None, 1) for index in loop if re.match(r"\t[a-z]", lines[index])]


print(f"{'':28}{'all':>6}{'multiply':>10}{'load':>6}{'prefetch':>10}{'multiply-adds':>15}")
for name, vectors, unit, instruction, width in KERNELS:
    loop = inner_loop(micro_kernel(name, vectors, unit), instruction)
    multiplies = sum(op.startswith(instruction) for op, _ in loop)
    prefetches = sum(op.startswith("prefetch") for op, _ in loop)
    loads = sum("(" in operands for op, operands in loop if not op.startswith(("prefetch", "lea")))
    print(f"{instruction:11}{name:17}{len(loop):6}{multiplies:10}{loads:6}{prefetches:10}{multiplies * width:15}")
