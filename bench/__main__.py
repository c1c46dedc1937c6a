import argparse
import contextlib
import sys

import lab
from bench import report
from bench.contenders import CONTENDERS, Contender
from bench.origin import Origin, serve
from bench.processes import BenchError, settle
from bench.workloads import WORKLOADS, Workload

WARM_UP_SECONDS = 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description="Exits with 1 if a target is missed.")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--seconds", type=positive, default=5, help="the length of one trial")
    return parser.parse_args()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def measure(workload: Workload, contenders: dict[str, Contender], rounds: int, seconds: int) -> report.Rates:
    """Take turns, and begin each round with another contender, so that drift falls on all alike."""
    names = list(contenders)
    rates: report.Rates = {name: [] for name in names}
    for name in names:
        contenders[name].trial(workload, WARM_UP_SECONDS)
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            settle()
            rates[name].append(contenders[name].trial(workload, seconds))
            print(f"round {number + 1} of {rounds}: {name} {rates[name][-1]:,.0f}", file=sys.stderr)
    return rates


def compare(origin: Origin, arguments: argparse.Namespace) -> dict[str, report.Rates]:
    with contextlib.ExitStack() as stack:
        contenders = {name: CONTENDERS[name](origin, stack) for name in dict.fromkeys(arguments.contenders)}
        results = {
            name: measure(WORKLOADS[name], contenders, arguments.rounds, arguments.seconds)
            for name in arguments.workloads
        }
        for contender in contenders.values():
            contender.check_records()
    return results


def main() -> int:
    arguments = parse_arguments()
    lab.enter()
    with lab.Internet() as internet, serve(internet) as origin:
        results = compare(origin, arguments)
    report.print_setting(arguments.rounds, arguments.seconds)
    met = [report.print_results(WORKLOADS[name], rates) for name, rates in results.items()]
    return 0 if all(met) else 1


try:
    sys.exit(main())
except (BenchError, lab.LabError) as error:
    sys.exit(f"bench: {error}")
