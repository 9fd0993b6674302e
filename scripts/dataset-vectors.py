"""Writes test/vectors/datasets/: scikit-learn's metric values, and tables as pandas and pyarrow save them.

Run it with scikit-learn, pandas, pyarrow and openpyxl installed.
"""

import datetime
import decimal
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from sklearn import metrics

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "test/vectors/datasets"
ROW_COUNT = 24


def create_case(
    name: str, metric: str, truth: np.ndarray, predicted: np.ndarray, value: float, **fields: int
) -> dict:
    return {
        "name": name,
        "metric": metric,
        "truth": truth.tolist(),
        "predicted": predicted.tolist(),
        "value": value,
        **fields,
    }


def generate_metric_cases() -> Iterator[dict]:
    generator = np.random.default_rng(0)
    for labels in ([0, 1], [-1, 1], [1, 2], [0, 1, 2], [3, 5, 7, 9]):
        name = f"classes {labels}"
        is_binary = len(labels) == 2
        # Sorted, so that a range of rows has one class. Counts give ties, and probabilities of 0 and 1.
        truth = np.sort(np.append(labels, generator.choice(labels, ROW_COUNT - len(labels))))
        counts = generator.multinomial(4, np.full(len(labels), 1 / len(labels)), ROW_COUNT)
        matrix = counts / 4
        scores = matrix[:, 1] if is_binary else matrix
        auc = metrics.roc_auc_score(truth, scores, multi_class="ovr")
        log_loss = metrics.log_loss(truth, scores)
        for form, predicted in {"matrix": matrix, **({"column": scores} if is_binary else {})}.items():
            yield create_case(f"{name}, as a {form}", "auc", truth, predicted, auc)
            yield create_case(f"{name}, as a {form}", "log_loss", truth, predicted, log_loss)
        classes = np.array(labels)[matrix.argmax(axis=1)]
        average = "binary" if is_binary else "macro"
        f1 = metrics.f1_score(truth, classes, average=average)
        yield create_case(f"{name}, as labels", "f1", truth, classes, f1)
        yield create_case(f"{name}, as a matrix", "f1", truth, matrix, f1)
        constant = np.full(ROW_COUNT, labels[0])
        yield create_case(
            f"{name}, constant", "f1", truth, constant, metrics.f1_score(truth, constant, average=average)
        )
        if is_binary:
            f1 = metrics.f1_score(truth, classes, pos_label=labels[0])
            yield create_case(f"{name}, first class", "f1", truth, classes, f1, positive=labels[0])
    for scale in (0.5, 1e6):
        truth, predicted = (generator.exponential(scale, (2, ROW_COUNT)) - 0.5).round(3)
        yield create_case(
            f"scale {scale}", "rmsle", truth, predicted, metrics.root_mean_squared_log_error(truth, predicted)
        )


def create_frame() -> pd.DataFrame:
    rows = range(12)
    start = datetime.datetime(2024, 1, 30, 8, 30)
    return pd.DataFrame(
        {
            "day": [start.date() + datetime.timedelta(days=row) for row in rows],
            "midnight": pd.date_range("1969-12-25", periods=12),
            "moment": pd.date_range(start, periods=12, freq="90min", unit="ns"),
            "zoned": pd.date_range(start, periods=12, freq="h", tz="UTC"),
            "amount": [decimal.Decimal(row * 37 - 95) / 100 if row != 3 else None for row in rows],
            "count": pd.array([row * 7 % 5 if row != 2 else None for row in rows], dtype="Int64"),
            "long": [2**60 + row * row for row in rows],
            "single": np.array([row / 10 + 0.01 for row in rows], dtype="float32"),
            "flag": [row % 3 == 0 for row in rows],
            "town": pd.Categorical([["Nice", "Saint-Étienne", None, 'a, "b"'][row % 4] for row in rows]),
            "zip": [f"{1067 + 5000 * (row % 4):05}" for row in rows],
            "price": [row * 1.25 + 0.1 if row != 5 else np.nan for row in rows],
        }
    )


def write_tables() -> None:
    frame = create_frame()
    frame.to_csv(OUTPUT_DIRECTORY / "table.csv", index=False)
    for codec in ("snappy", "gzip", "zstd", "brotli", "lz4"):
        frame.to_parquet(OUTPUT_DIRECTORY / f"{codec}.parquet", compression=codec)
    options = {"row_group_size": 5, "data_page_version": "2.0", "use_dictionary": False}
    frame.to_parquet(OUTPUT_DIRECTORY / "row-groups.parquet", compression=None, **options)
    small = frame[["count", "price"]]
    small.set_axis(pd.RangeIndex(100, 112, name="id")).to_parquet(OUTPUT_DIRECTORY / "range-index.parquet")
    small.assign(tags=[["a"]] * 12).to_parquet(OUTPUT_DIRECTORY / "nested.parquet")
    small.to_excel(OUTPUT_DIRECTORY / "table.xlsx")
    small.to_feather(OUTPUT_DIRECTORY / "table.feather")
    small.to_csv(OUTPUT_DIRECTORY / "table.zip")
    (OUTPUT_DIRECTORY / "table.sqlite").unlink(missing_ok=True)
    with closing(sqlite3.connect(OUTPUT_DIRECTORY / "table.sqlite")) as connection:
        connection.execute("pragma page_size = 512")
        small.to_sql("rows", connection, index=False)


cases = ",\n".join(json.dumps(case) for case in generate_metric_cases())
(OUTPUT_DIRECTORY / "metrics.json").write_text(
    f'{{"scikit-learn": "{sklearn.__version__}", "cases": [\n{cases}\n]}}\n'
)
write_tables()
