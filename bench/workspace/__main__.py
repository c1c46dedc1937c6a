import argparse
import contextlib
import os
from statistics import median

import lab
from bench import page
from bench.running import exit_with, publish
from bench.workspace import checkout, running_sandbox, volume, work
from bench.workspace.starts import Starts
from lab.box import Box

FILES, GROWTH = 20_000, 10
IDLE_SHARE = 0.001  # Of one core: less than `top` can show.
Rows = list[list[str]]


def spread(seconds: list[float]) -> str:
    digits = 3 if median(seconds) < 0.1 else 2
    extremes = f" ({min(seconds):.{digits}f} to {max(seconds):.{digits}f})" if len(seconds) > 1 else ""
    return f"{median(seconds):.{digits}f} s{extremes}"


def ratio(ours: list[float], theirs: list[float], most: float | None) -> str:
    found = median(ours) / median(theirs)
    return f"{found:.2f}" + (page.verdict(f"at most {most:g}", found <= most) if most else "")


def while_running(starts: Starts) -> None:
    with Box(starts.install, "--workspace", starts.folder) as box:
        starts.figures["crossing"] = running_sandbox.crossings(box, starts.folder)
        starts.figures["idle"] = [*running_sandbox.idle_shares()]
        starts.figures["memory"] = [running_sandbox.peak_memory(starts.folder)]


def cost_rows(figures: dict[str, list[float]]) -> Rows:
    def beside_cp(title: str, name: str, most: float | None = None) -> list[str]:
        return [
            title,
            spread(figures[name]),
            f"`cp -a`: {spread(figures['cp'])}",
            ratio(figures[name], figures["cp"], most),
        ]

    disk, crossing, (idle, server) = max(figures["disk"]), figures["crossing"], figures["idle"]
    return [
        beside_cp("The first start", "first", 2),
        beside_cp("A later start", "later", 0.4),
        beside_cp("A later sandbox, from start to exit", "later to exit"),
        beside_cp("A start with no workspace", "bare"),
        ["Disk used", f"{disk / 2**20:.0f} MiB" + page.verdict("no data", disk < checkout.DATA_BYTES / 10), "", ""],
        ["A save reaches the sandbox", spread(crossing[::2]) + page.verdict("1 s", max(crossing[::2]) <= 1), "", ""],
        ["A save reaches the host", spread(crossing[1::2]) + page.verdict("1 s", max(crossing[1::2]) <= 1), "", ""],
        [
            "Idle: the sandbox and its host side",
            f"{idle:.2%} of a core" + page.verdict("0.1%", idle < IDLE_SHARE),
            "",
            "",
        ],
        ["Idle: the server", f"{server:.1%} of a core", f"With no workspace: {figures['idle, bare'][1]:.1%}", ""],
    ]


def growth_rows(small: dict[str, list[float]], large: dict[str, list[float]]) -> Rows:
    titles = {
        "cp": "`cp -a`",
        "first": "The first start",
        "later": "A later start",
        "later to exit": "A later sandbox, from start to exit",
        "crossing": "A save crosses",
    }
    rows = [
        [title, spread(small[name]), spread(large[name]), ratio(large[name], small[name], GROWTH * (name != "cp"))]
        for name, title in titles.items()
    ]
    sizes = [f"{each['memory'][0] / 2**20:.0f} MiB" for each in (small, large)]
    return [*rows, ["The host side's peak memory", *sizes, ratio(large["memory"], small["memory"], GROWTH)]]


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.workspace", description="Exits with 1 if a target is missed.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--large-rounds", type=int, default=1, help="with ten times the files; 0 leaves that out")
    page.add_option(parser)
    arguments = parser.parse_args()
    if not 0 <= arguments.large_rounds <= arguments.rounds or arguments.rounds < 1:
        parser.error("--rounds must be at least 1, and --large-rounds from 0 to that")
    lab.enter()
    with contextlib.ExitStack() as stack:
        top = stack.enter_context(volume.mounted())
        counts = [FILES, FILES * GROWTH] if arguments.large_rounds else [FILES]
        small, *larger = (stack.enter_context(Starts(checkout.make(top / str(each), each))) for each in counts)
        loads, first_large = [], (arguments.rounds - arguments.large_rounds) // 2
        for number in range(arguments.rounds):
            for each in [small, *larger] if 0 <= number - first_large < arguments.large_rounds else [small]:
                each.round()
                loads.append(os.getloadavg()[0])
        for each in larger:
            while_running(each)
            each.install.ok("server", "stop")
        while_running(small)
        with Box(small.install):
            small.figures["idle, bare"] = [*running_sandbox.idle_shares()]
        rows = cost_rows(small.figures)
        for title, times in work.compare(small.install, small.folder, small.twin, arguments.rounds).items():
            inside, host = times["inside"], times["host"]
            rows.append([title, spread(inside), f"On the host: {spread(host)}", ratio(inside, host, 1.2)])
            loads.append(os.getloadavg()[0])
        setting = f"Medians of {arguments.rounds} interleaved rounds, with the lowest and highest."
        setting += f" Load average {min(loads):.1f} to {max(loads):.1f}."
        status = publish("workspace", arguments, ["What", "Stockade", "Beside", "Ratio"], rows, setting)
        for large in larger:
            heads = ["What", *(f"{each:,} files" for each in counts), "Ratio"]
            setting = f"The larger folder had {arguments.large_rounds} of those rounds."
            status |= publish("workspace-growth", arguments, heads, growth_rows(small.figures, large.figures), setting)
    return status


exit_with(main)
