"""A forward and backward step of the four benchmark programs, ours beside every peer's. Needs the `bench` extra.

`OMP_NUM_THREADS=2` runs it on two threads, and `--chart FILE.svg` draws the large sizes.
"""

import timing  # isort: skip
import argparse
from statistics import geometric_mean

from peers import OURS, PEERS
from small_programs import SIZES, arguments, assert_agree


def measure(name):
    """Seconds for each peer, at each size."""
    peers = {peer: make(name) for peer, make in PEERS.items()}
    for size, shapes in SIZES[name].items():
        arrays = arguments(name, shapes)
        steps = {peer: prepare(*arrays) for peer, prepare in peers.items()}
        expected = steps["NumPy by hand"]()
        for peer, step in steps.items():
            assert_agree(f"{peer} on {name}", step(), expected)
        yield name if size == "large" else f"{name}, {size}", timing.interleaved(steps)


def draw(times, path):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fixed", "font.size": 9})
    figure, panels = pyplot.subplots(1, len(times), figsize=(9, 2.4), sharey=True, layout="constrained")
    for panel, (name, seconds) in zip(panels, times.items(), strict=True):
        colours = ["#1565c0" if peer == OURS else "#b0b7bf" for peer in seconds]
        bars = panel.barh(list(seconds), [each * 1e3 for each in seconds.values()], color=colours)
        panel.bar_label(bars, fmt="%.3g", padding=2)
        panel.set(title=name, xticks=[], xlim=(0, 1.3e3 * max(seconds.values())), frame_on=False)
        panel.tick_params(length=0)
    panels[0].invert_yaxis()
    figure.supxlabel(f"milliseconds for a forward and backward step; {timing.machine()}", fontsize=9)
    figure.savefig(path, metadata={"Date": None})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--chart")
chart = parser.parse_args().chart
times = dict(sorted((row for name in SIZES for row in measure(name)), key=lambda row: row[0] not in SIZES))
gains = {name: min(t for peer, t in row.items() if peer != OURS) / row[OURS] for name, row in times.items()}
print(f"{timing.machine()}\n\n| ms | {' | '.join(times)} |\n|{' --- |' * (len(times) + 1)}")
for peer in PEERS:
    print(f"| {peer} | {' | '.join(f'{row[peer] * 1e3:.3g}' for row in times.values())} |")
print(f"| Fastest peer ÷ ours | {' | '.join(f'{gain:.2f}' for gain in gains.values())} |")
print(f"\nGeometric mean at the large sizes: {geometric_mean(gains[name] for name in SIZES):.2f}")
if chart:
    draw({name: times[name] for name in SIZES}, chart)
