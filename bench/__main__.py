import argparse
import contextlib
import sys
from functools import partial

import lab
from bench import page, report
from bench.contenders import CONTENDERS, Contender
from bench.origin import Origin, serve
from bench.processes import settle
from bench.running import exit_with, take_turns
from bench.workloads import WORKLOADS, Workload

WARM_UP_SECONDS = 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description="Exits with 1 if a target is missed.")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--seconds", type=positive, default=2, help="the length of one trial")
    page.add_option(parser)
    arguments = parser.parse_args()
    if arguments.write and (len(arguments.contenders), len(arguments.workloads)) != (len(CONTENDERS), len(WORKLOADS)):
        parser.error("--write takes a whole run: leave out --contenders and --workloads")
    return arguments


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def measure(workload: Workload, contenders: dict[str, Contender], rounds: int, seconds: int) -> report.Rates:
    trials = {
        name: partial(each.trial, workload, seconds) for name, each in contenders.items() if name in workload.contenders
    }
    print(f"{workload.title}...", file=sys.stderr)
    return take_turns(trials, rounds, settle)


def compare(origin: Origin, arguments: argparse.Namespace) -> report.Results:
    with contextlib.ExitStack() as stack:
        contenders = {name: CONTENDERS[name](origin, stack) for name in dict.fromkeys(arguments.contenders)}
        for contender in contenders.values():
            contender.trial(WORKLOADS["requests"], WARM_UP_SECONDS)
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
    print(table := report.table(results, arguments.rounds, arguments.seconds))
    if arguments.write:
        report.write(results, table)
    return 0 if report.all_met(results) else 1


exit_with(main)
