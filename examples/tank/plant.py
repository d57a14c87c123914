"""A steam-heated tank, and the log that its historian would keep.

    python -m examples.tank.plant tank.csv [FIRST_BATCH]

Hotter product sells for more, but a minute above 80 °C counts as `overheat`.
"""

import csv
import math
import sys
from datetime import datetime, timedelta

import numpy as np

MINUTES, HOTTEST = 120, 80.0
STEAM_PRICES = {"off-peak": 0.006, "peak": 0.012}
UNITS = {"temperature": "°C", "flow": "m3/h", "valve": "%", "profit": "EUR", "overheat": "min"}


def run_batch(controller, seed):
    """Return a row for each minute. `controller` maps the readings to `{"valve": percent}`."""
    rng = np.random.default_rng(seed)
    temperature, flow, is_peak = rng.uniform(50, 70), rng.uniform(8, 12), rng.random() < 0.5
    rows = []
    for _ in range(MINUTES):
        tariff = "peak" if is_peak else "off-peak"
        readings = {"temperature": round(temperature, 2), "flow": round(flow, 2), "tariff": tariff}
        valve = round(min(max(controller(readings)["valve"], 0.0), 100.0), 1)
        temperature += 0.1 * valve - 0.01 * flow * (temperature - 20) + rng.normal(0, 0.4)
        profit = 0.2 * flow * math.exp((temperature - HOTTEST) / 30) - STEAM_PRICES[tariff] * valve
        outcome = {"profit": round(profit, 4), "overheat": int(temperature > HOTTEST)}
        rows.append(readings | {"valve": valve} | outcome)
        flow += 0.05 * (10 - flow) + rng.normal(0, 0.3)
        is_peak ^= rng.random() < 0.02
    return rows


def operator(seed):
    """Return the logged controller of one batch: its own setpoint, held with an unsteady hand."""
    rng = np.random.default_rng([seed, 1])
    setpoint = rng.uniform(60, 82)

    def control(readings):
        error = setpoint - readings["temperature"]
        return {"valve": setpoint - 20 + 3 * error + rng.normal(0, 12)}

    return control


def score(controllers, seeds):
    """Return a batch's mean profit and overheat. `controllers` gives each seed's controller."""
    rows = [row for seed in seeds for row in run_batch(controllers(seed), seed)]
    return {name: sum(row[name] for row in rows) / len(seeds) for name in ("profit", "overheat")}


def write_log(path, seeds=range(200), controllers=operator):
    """Write a batch for each seed, one every three hours."""
    names = ["temperature", "flow", "tariff", "valve", "profit", "overheat"]
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([["Tank 1, one-minute samples"], []])
        writer.writerow(
            ["time", "batch", *(f"{x} [{UNITS[x]}]" if x in UNITS else x for x in names)]
        )
        for seed in seeds:
            for minute, row in enumerate(run_batch(controllers(seed), seed)):
                time = datetime(2025, 1, 1) + timedelta(hours=3 * seed, minutes=minute)
                writer.writerow([time, f"B{seed:04}", *(row[name] for name in names)])


if __name__ == "__main__":
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    write_log(sys.argv[1], range(first, first + 200))
