import argparse
import contextlib
import sys

import lab
from bench import page, report
from bench.contenders import CONTENDERS, Contender
from bench.origin import Origin, serve
from bench.processes import settle
from bench.running import exit_with, in_turn
from bench.workloads import WORKLOADS

WARM_UP_SECONDS = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description="Exits with 1 if a target is missed.")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--seconds", type=positive, default=1, help="the length of one trial")
    page.add_option(parser)
    arguments = parser.parse_args()
    if arguments.write and (len(arguments.contenders), len(arguments.workloads)) != (len(CONTENDERS), len(WORKLOADS)):
        parser.error("--write takes a whole run: leave out --contenders and --workloads")
    return arguments


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def measure(workloads: list[str], contenders: dict[str, Contender], rounds: int, seconds: int) -> report.Results:
    """A round has every workload, since one is judged beside another."""
    results: report.Results = {name: {} for name in workloads}
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}...", file=sys.stderr)
        for name, rates in results.items():
            entered = [each for each in contenders if each in WORKLOADS[name].contenders]
            for each in in_turn(entered, number):
                settle()
                rates.setdefault(each, []).append(contenders[each].trial(WORKLOADS[name], seconds))
    return results


def compare(origin: Origin, arguments: argparse.Namespace) -> report.Results:
    with contextlib.ExitStack() as stack:
        contenders = {name: CONTENDERS[name](origin, stack) for name in CONTENDERS if name in arguments.contenders}
        for contender in contenders.values():
            contender.trial(WORKLOADS["requests"], WARM_UP_SECONDS)
        results = measure(arguments.workloads, contenders, arguments.rounds, arguments.seconds)
        for contender in contenders.values():
            contender.check_records()
    return results


def main() -> int:
    arguments = parse_arguments()
    lab.enter()
    with lab.Internet() as internet, serve(internet) as origin:
        results = compare(origin, arguments)
    print(table := report.table(results, arguments.rounds, arguments.seconds))
    if arguments.write:
        report.write(results, table)
    return int(page.MISSED in table)


exit_with(main)
