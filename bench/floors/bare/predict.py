"""Trains a program on a CSV file and predicts another: `PROGRAM TRAIN TEST OUTPUT`."""

import runpy
import sys
from pathlib import Path

program, train, test, output = sys.argv[1:]
predictions = runpy.run_path(program)["train_and_predict"](train, test)
Path(output).write_text("\n".join(["price", *map(str, predictions.tolist())]))
