"""Runs a statement, and prints its seconds."""

import sys
import time

import duckdb

connection = duckdb.connect()
connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
started = time.perf_counter()
connection.execute(sys.argv[1])
print(time.perf_counter() - started)
