"""Runs query A on the JSON Lines here, writes its result to a file, and prints its seconds.

Batch mode is Flink's fastest, and needs no watermark over files that each span the whole time.
"""

import glob
import json
import os
import sys
import tempfile
import time

from pyflink.table import EnvironmentSettings, TableEnvironment

flink = TableEnvironment.create(EnvironmentSettings.in_batch_mode())
flink.get_config().set("parallelism.default", str(os.cpu_count()))
flink.get_config().set("table.local-time-zone", "UTC")
with tempfile.TemporaryDirectory() as folder:
    for path in glob.glob("*.jsonl"):
        os.symlink(os.path.abspath(path), os.path.join(folder, path))
    flink.execute_sql(f"""
        CREATE TABLE logs (ts STRING, host STRING, status INT, `bytes` BIGINT, latency_ms DOUBLE)
        WITH ('connector' = 'filesystem', 'path' = '{folder}', 'format' = 'json')""")
    started = time.perf_counter()
    rows = flink.execute_sql("""
        SELECT substring(ts, 1, 16) || ':00Z', host, count(*), sum(`bytes`), avg(latency_ms), max(latency_ms)
        FROM logs WHERE status < 500 GROUP BY substring(ts, 1, 16), host""").collect()
    names = ["window_start", "host", "requests", "bytes", "mean", "worst"]
    with open(sys.argv[1], "w") as file:
        file.writelines(json.dumps(dict(zip(names, row))) + "\n" for row in sorted(map(tuple, rows)))
print(time.perf_counter() - started)
