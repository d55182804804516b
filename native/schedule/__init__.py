"""Decides which nodes share a kernel, the loops of each kernel, and the order in which all of them run.

`stages.py` is the way in. It takes these steps for each block:

    attention.py, masks.py, tiling.py    find attention, and make it a loop over bands of rows
    groups.py, fusion.py                 put nodes that loop over the same space in one group
    recompute.py                         choose which values pass between groups through memory
    rematerialize.py                     write activations again in the backward pass, to save memory
    loops.py                             turn each group into loops
    epilogues.py, first_sweep.py         join a kernel, or its first sums, to the product before it
    prologues.py                         join a kernel to the products that read it
    chains.py                            run stages that keep channels apart on a few channels at a time

`fused_products.py` has what prologues and epilogues share, and `dependencies.py` what several steps ask about a list of
nodes. Nodes and views are defined in `native/graph/`, and docs/adding-a-native-kernel.md lists the words that are used
here, such as stage, space, row and sweep.
"""
