"""Writes a query's result to a file as JSON Lines, and prints its seconds."""

import sys
import time

from chdb.session import Session

output, query = sys.argv[1:]
session = Session()
session.query("SET prefer_column_name_to_alias = 1, output_format_json_quote_64bit_integers = 0")
started = time.perf_counter()
with open(output, "wb") as file:
    file.write(session.query(query, "JSONEachRow").bytes())
print(time.perf_counter() - started)
