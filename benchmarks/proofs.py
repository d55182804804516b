"""Tries to prove the gradient of every op, on each of its rows in the case table, and writes `docs/proved.txt`.

Name ops to try only those again. With `--mutants N`, it instead tries to prove that many gradients that are wrong.
"""

import argparse
import statistics
import sys
import time
from itertools import islice
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / "tests"), str(ROOT / "tests" / "helpers")]

from case import all_cases  # noqa: E402
from mutants import wrong_mutants  # noqa: E402

import xdsl_paddle as pdx  # noqa: E402
from xdsl_paddle.dialects.pd import OPS  # noqa: E402

LIST = ROOT / "docs" / "proved.txt"


def proved_whole():
    return [op for op, entry in proved.items() if entry.endswith("whole")]


def prove_ops(names, timeout):
    seconds = []
    for op in names:
        proved.pop(op, None)
        how = "whole"
        for case in rows[op]:
            start = time.process_time()
            if not (proof := pdx.prove(case.program(), timeout=timeout)):
                print(f"{op}: {str(proof).splitlines()[0]}", flush=True)
                break
            how = "composed" if proof.trusted else how
            seconds.append(time.process_time() - start)
        else:
            proved[op] = f"{len(rows[op])} {how}"
    LIST.write_text("".join(f"{op} {entry}\n" for op, entry in sorted(proved.items())))
    print(f"{len(proved)} of {len(rows)} ops are proved for every row, {len(proved_whole())} of them in one piece")
    print(f"CPU time of a proof: median {statistics.median(seconds or [0]):.2f} s, in all {sum(seconds):.0f} s")


def try_mutants(count, seed):
    false_proofs = 0
    for case, subject, mutant in islice(
        wrong_mutants([case for op in proved_whole() for case in rows[op]], seed), count
    ):
        if subject.is_proved(mutant, seconds=5):
            false_proofs += 1
            print(f"a wrong gradient of {case.op} is proved:\n{mutant}", flush=True)
    print(f"{false_proofs} of {count} wrong mutants are proved")
    return false_proofs


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("ops", nargs="*")
parser.add_argument("--timeout", type=float, default=30, help="for each row, in seconds")
parser.add_argument("--mutants", type=int)
parser.add_argument("--seed", type=int, default=100)
options = parser.parse_args()
proved = dict(line.split(maxsplit=1) for line in LIST.read_text().splitlines())
rows = {}
for case in all_cases():
    if OPS[f"pd.{case.op}"].differentiable and any("float" in str(x.dtype) for x in case.inputs):
        rows.setdefault(case.op, []).append(case)
if options.mutants:
    sys.exit(try_mutants(options.mutants, options.seed) > 0)
prove_ops(options.ops or sorted(rows), options.timeout)
