"""Write made-up hourly electricity prices: a year to train on, and a later quarter to hold out.

python -m examples.battery.make_prices
"""

import csv

import numpy as np

DAYS = {"prices_train.csv": 365, "prices_held_out.csv": 90}


def prices(days: int, rng: np.random.Generator) -> np.ndarray:
    """In yen for a megawatt hour: dear at breakfast and in the evening, cheap under the sun."""
    hour = np.arange(24)
    humps = {8: 0.3, 13: -0.4, 19: 0.7}
    shape = sum(size * np.exp(-(((hour - peak) / 2.5) ** 2)) for peak, size in humps.items())
    swing, level = rng.uniform(0.4, 1.4, (days, 1)), rng.normal(12_000, 1000, (days, 1))
    return (level * (1 + swing * shape + rng.normal(0, 0.04, (days, 24)))).ravel()


def main() -> None:
    rng = np.random.default_rng(0)
    for name, days in DAYS.items():
        with open(name, "w", newline="") as file:
            rows = [(time % 24, round(price)) for time, price in enumerate(prices(days, rng))]
            csv.writer(file).writerows([("hour", "price"), *rows])


if __name__ == "__main__":
    main()
