"""Data-parallel training in two processes, joined by `jax.distributed`. On a cluster, start one on each host.

python examples/train_on_two_processes.py
"""

import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import xdsl_paddle as pdx

PROCESSES = 2


def work(address, rank):
    jax.distributed.initialize(address, PROCESSES, rank, coordinator_bind_address=address)
    net = pdx.load(Path(__file__).parent / "mlp.json")
    specs = [pdx.InputSpec(["batch", 4]), pdx.InputSpec(["batch", 2])]
    loss = pdx.trace(lambda x, y: ((net(x) - y) ** 2).mean(), specs)
    train = pdx.compile(pdx.minimize(loss, pdx.AdamW(0.01)), backend="jax", devices=jax.devices())
    alone = pdx.minimize(loss, pdx.AdamW(0.01))

    rng = np.random.default_rng(0)  # every process is given the whole batch, and computes on its own share
    for _ in range(20):
        x = rng.standard_normal((64, 4), "float32")
        value = train.step(x, np.sin(x[:, :2]))
        np.testing.assert_allclose(value, alone.step(x, np.sin(x[:, :2])), rtol=1e-4)
    print(f"process {rank} of {jax.process_count()}: the loss is {value:.4f}, as in one process")


if __name__ == "__main__":
    if sys.argv[1:]:
        work(sys.argv[1], int(sys.argv[2]))
    else:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        workers = [subprocess.Popen([sys.executable, __file__, address, str(rank)]) for rank in range(PROCESSES)]
        sys.exit(any([worker.wait() for worker in workers]))  # noqa: C419  # each is waited for
