"""Writes data.csv: 1,500 synthetic house sales, with prices in thousands. Run it from this directory."""

import csv
import math
import random

DISTRICTS = {"centre": (1.35, 2.0), "harbour": (1.2, 4.0), "hills": (1.05, 9.0), "outskirts": (0.85, 14.0)}

rng = random.Random(1)
with open("data.csv", "w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["area", "rooms", "age", "distance", "district", "garden", "price"])
    for _ in range(1500):
        district = rng.choice(list(DISTRICTS))
        premium, typical_distance = DISTRICTS[district]
        area = round(rng.lognormvariate(4.5, 0.4))
        rooms = max(1, round(area / 28 + rng.gauss(0, 0.7)))
        age = rng.randrange(120)
        distance = round(typical_distance * rng.lognormvariate(0, 0.35), 1)
        garden = int(rng.random() < 0.15 + distance / 25)
        # New and period houses both sell well, and a garden is worth most where it is rare.
        condition = 0.8 + 0.3 * math.exp(-age / 18) + 0.15 * (age > 90)
        value = 7.5 * area**0.85 * premium * condition * math.exp(-distance / 45) + garden * 90 / (
            1 + distance / 4
        )
        price = round(value * rng.lognormvariate(0, 0.05), 1)
        writer.writerow([area, rooms, age, distance, district, garden, price])
