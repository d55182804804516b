"""How many real graphs use only ops that load.

`graphnet-ops.json` lists the ops of 981 graphs, counted from PaddlePaddle's public GraphNet data set.
"""

import json
from collections import Counter
from pathlib import Path

from xdsl_paddle.formats.paddle.read.importer import loadable

graphs = json.loads(Path(__file__).with_name("graphnet-ops.json").read_text())
known = set(loadable())
missing = [set(ops.split()) - known for ops in graphs.values()]
print(f"{sum(not ops for ops in missing)} of {len(graphs)} graphs use only ops that load")
for op, count in Counter(op for ops in missing for op in sorted(ops)).most_common():
    print(f"  {op} does not load, and is used by {count}")
