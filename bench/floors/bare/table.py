"""Uses pyarrow to `convert CSV PARQUET`, or to `split FILE` into two shuffled CSV files."""

import random
import sys

from pyarrow import csv, parquet

action, path, *outputs = sys.argv[1:]
table = parquet.ParquetFile(path).read() if path.endswith(".parquet") else csv.read_csv(path)
if action == "convert":
    parquet.write_table(table, outputs[0])
else:
    rows = list(range(len(table)))
    random.shuffle(rows)
    csv.write_csv(table.take(rows[::2]), "train.csv")
    csv.write_csv(table.take(rows[1::2]), "test.csv")
