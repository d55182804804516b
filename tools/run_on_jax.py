"""Runs the gradient program of each recorded case through `pdx.to_jax`, under `jax.jit`.

python tools/run_on_jax.py FOLDER-OR-NPZ...
"""

import argparse
import sys

import jax
import recorded

import xdsl_paddle as pdx

# The cases that XLA cannot run, with the reason.
KNOWN_FAILURES = {
    "control_flow/break_and_continue": "the count of trips depends on data",
    "control_flow/while_until_converged": "the count of trips depends on data",
    "control_flow/greedy_kv_cache": "the count of trips depends on data",
    "control_flow/if_branch_shapes": "the shape depends on the branch that data chooses",
    "control_flow/if_guards_index": "the shape depends on the branch that data chooses",
    "detection/distribute_fpn_proposals": "the count of boxes depends on data",
    "detection/generate_proposals": "the count of boxes depends on data",
    "detection/roi_align": "the count of samples depends on the boxes",
    "science/roi_align_boxes": "the count of samples depends on the boxes",
    "science/unique_group_means": "the count of values depends on data",
    "faults/size_from_integer_input": "a size is an input",
    "faults/split_fixed_axis_by_tensor": "a size is an input",
    "ops/index_put-mask": "a mask selects",
    "ops/masked_select-broadcast_input": "a mask selects",
    "ops/masked_select-broadcast_mask": "a mask selects",
    "ops/masked_select-same_shape": "a mask selects",
}


def check(case: recorded.Case) -> None:
    function = jax.jit(pdx.to_jax(case.gradient))
    with jax.enable_x64(True):
        for run in case.runs:
            case.compare(run, function(case.gradient.parameters, 0, *run.arguments))


if __name__ == "__main__":
    cases, _ = recorded.parse_cases(argparse.ArgumentParser(description=__doc__))
    sys.exit(recorded.run_cases("JAX", cases, check, KNOWN_FAILURES))
