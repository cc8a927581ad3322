"""Runs a chain or a fan of nodes that hand on their input, and prints the mean seconds."""

import sys
import time

import dask

shape, nodes, runs = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
graph = {"n0": 7}
for node in range(1, nodes):
    graph[f"n{node}"] = (lambda value: value, "n0" if shape == "fan" else f"n{node - 1}")
wanted = list(graph)[1 if shape == "fan" else -1 :]
assert set(dask.get(graph, wanted)) == {7}
started = time.perf_counter()
for _ in range(runs):
    dask.get(graph, wanted)
print((time.perf_counter() - started) / runs)
