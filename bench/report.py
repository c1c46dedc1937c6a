"""Prints the results, and judges them against the targets."""

import os
import platform
from statistics import median

from bench.workloads import Workload

Rates = dict[str, list[float]]


def print_setting(rounds: int, seconds: int) -> None:
    machine = f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Linux {platform.release()}"
    print(f"\n{rounds} interleaved rounds of {seconds} s; {machine}, Python {platform.python_version()}")


def print_results(workload: Workload, rates: Rates) -> bool:
    """Return False if a target was measured and missed."""
    ratios = {name: median(rates["stockade"]) / median(rates[name]) for name in rates if "stockade" in rates}
    print(f"\n{workload.title}\n{'':12}{'median':>10}{'lowest':>10}{'highest':>10}{'stockade / this':>18}")
    for name, values in rates.items():
        ratio = f"{ratios[name]:.2f}" if ratios else "-"
        print(f"{name:12}{median(values):10,.0f}{min(values):10,.0f}{max(values):10,.0f}{ratio:>18}")
    missed = {peer for peer, times in workload.targets.items() if peer in ratios and ratios[peer] < times}
    for peer, times in workload.targets.items():
        outcome = "MISSED" if peer in missed else "met" if peer in ratios else "not measured"
        print(f"Target, {times:g} times {peer}: {outcome}")
    return not missed
