# numpy, pandas, scipy and scikit-learn may be imported too. They are installed when first needed.
import csv
import math


def train_and_predict(train_path: str, test_path: str) -> list[float]:
    """Return one number for each test row, in order."""
    train = read_rows(train_path)
    return [predict(row, train) for row in read_rows(test_path)]


def predict(row: dict, train: list[dict]) -> float:
    """Return the inverse-distance weighted mean of the training rows' minutes."""
    total = weights = 0
    for sample in train:
        distance = math.hypot(0.1 * (row["km"] - sample["km"]), 0.1 * (row["stops"] - sample["stops"]))
        weight = 1 / (1 + distance) ** 1.5
        total += weight * sample["minutes"]
        weights += weight
    return total / weights


def read_rows(path: str) -> list[dict]:
    with open(path, newline="") as file:
        return [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
