"""Runs query A on the JSON Lines here, writes its result to a file, and prints its seconds.

The minute is part of the key, which is faster than Bytewax's own windows. Its threads share Python's
lock, so it has one.
"""

import json
import sys
import time
from pathlib import Path

import bytewax.operators as op
from bytewax.connectors.files import DirSource
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink, run_main


def parse(lines):
    for row in map(json.loads, lines):
        if row["status"] < 500:
            yield f"{row['ts'][:16]}:00Z {row['host']}", (1, row["bytes"], row["latency_ms"], row["latency_ms"])


def add(a, b):
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], max(a[3], b[3])


flow, results = Dataflow("a"), []
lines = op.input("lines", flow, DirSource(Path("."), "*.jsonl", batch_size=10_000))
op.output("results", op.reduce_final("add", op.flat_map_batch("parse", lines, parse), add), TestingSink(results))
started = time.perf_counter()
run_main(flow)
with open(sys.argv[1], "w") as file:
    for key, (requests, size, latency, worst) in sorted(results):
        start, host = key.split()
        row = dict(window_start=start, host=host, requests=requests, bytes=size, mean=latency / requests, worst=worst)
        file.write(json.dumps(row) + "\n")
print(time.perf_counter() - started)
