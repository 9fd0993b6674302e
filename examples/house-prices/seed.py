"""Predicts a price as the weighted mean of the most similar sales."""

import csv
import heapq
import math

NEIGHBOURS = 25
SHARPNESS = 1.0
# The weight of each standardized column in the distance between two houses.
WEIGHTS = {"area": 1.0, "rooms": 1.0, "age": 1.0, "distance": 1.0, "garden": 1.0}


def train_and_predict(train_path, test_path):
    train, test = read(train_path), read(test_path)
    scales = {
        name: weight / deviation([float(row[name]) for row in train]) for name, weight in WEIGHTS.items()
    }
    sales = [(locate(row, scales), float(row["price"])) for row in train]
    return [predict(locate(row, scales), sales) for row in test]


def predict(features, sales):
    nearest = heapq.nsmallest(NEIGHBOURS, [(math.dist(features, other), price) for other, price in sales])
    votes = [((distance + 0.1) ** -SHARPNESS, price) for distance, price in nearest]
    return sum(weight * price for weight, price in votes) / sum(weight for weight, _ in votes)


def locate(row, scales):
    return tuple(float(row[name]) * scale for name, scale in scales.items())


def deviation(values):
    mean = sum(values) / len(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / len(values))


def read(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))
