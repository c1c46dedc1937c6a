"""What a `model` rule adds to a request, and what its largest bodies cost another sandbox.

Exits with 1 if a target is missed.
"""

import argparse
import json
import random
import time
from functools import partial
from pathlib import Path
from statistics import median

import lab
from bench import installs, page
from bench.growth.install import Install, Row, cpu_seconds, load, slowest_percent
from bench.origin import HOST, serve
from bench.processes import BenchError, settle
from bench.running import exit_with, publish, take_turns
from lab import sdk
from stockade import Sandbox
from stockade.model import limits

USUAL_BYTES, CALLS, MOST_MILLISECONDS = 200_000, 200, 2
HTTP_RULE = {"rules": [{"allow": HOST, "http": [{"allow": "POST /v1/messages"}]}]}
MODEL_RULE = {"rules": [{"allow": HOST, "model": {"api": "anthropic", "models": ["claude-*"]}}]}
# Sends a file that many times on one connection, and prints the milliseconds of each.
CLIENT = f"""
import http.client, os, sys, time
body, connection = open(sys.argv[1], "rb").read(), http.client.HTTPSConnection("{HOST}")
headers = {{"Authorization": "Bearer " + os.environ["TOKEN"], "Content-Type": "application/json"}}
for _ in range(int(sys.argv[2])):
    began = time.perf_counter()
    connection.request("POST", "/v1/messages", body, headers)
    reply = connection.getresponse()
    assert b"usage" in reply.read(), reply.status
    print(1000 * (time.perf_counter() - began))
"""


def conversation(size: int, image_bytes: int = 0) -> bytes:
    """As a coding agent sends it: 20 tools, then turns that each read a piece of source code."""
    chance, source = random.Random(0), Path(argparse.__file__).read_text()

    def text(most: int) -> str:
        return source[(at := chance.randrange(len(source) - most)) : at + chance.randrange(most)] + " →"

    def tool(number: int) -> dict[str, object]:
        fields = {f"field_{each}": {"type": "string", "description": text(200)} for each in range(5)}
        schema = {"type": "object", "properties": fields, "required": ["field_0"]}
        return {"name": f"tool_{number}", "description": text(2000), "input_schema": schema}

    turns: list[object] = []
    system = [{"type": "text", "text": source[:12_000], "cache_control": {"type": "ephemeral"}}]
    body = {"model": "claude-mock", "max_tokens": 32_000, "system": system, "tools": list(map(tool, range(20)))}
    while len(json.dumps(body | {"messages": turns})) < size:
        call = {"type": "tool_use", "id": f"toolu_{len(turns)}", "name": "tool_0", "input": {"field_0": text(200)}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": [{"type": "text", "text": text(3000)}]}
        turns.append({"role": "assistant", "content": [{"type": "text", "text": text(400)}, call]})
        turns.append({"role": "user", "content": [result]})
    if image_bytes:
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * image_bytes}}
        turns.append({"role": "user", "content": [image]})
    return json.dumps(body | {"messages": turns}, ensure_ascii=False).encode()


def sending(calls: int) -> list[str]:
    return ["python3", "-c", CLIENT, "/tmp/body", str(calls)]


def one_trial(box: Sandbox, processes: list[int]) -> tuple[float, float]:
    """Milliseconds for a call: until its reply, and of those processes' time."""
    before = sum(map(cpu_seconds, processes))
    times = sdk.output(box, sending(CALLS)).split()
    return median(map(float, times)), 1000 * (sum(map(cpu_seconds, processes)) - before) / CALLS


def usual_requests(install: Install, rounds: int) -> list[Row]:
    boxes = {
        "an `http` rule": install.create(policy=HTTP_RULE),
        "a `model` rule": install.create(policy=MODEL_RULE),
        "a `model` rule and a budget": install.create(policy=MODEL_RULE, budget="1000M"),
    }
    for box in boxes.values():
        box.write_file("/tmp/body", conversation(USUAL_BYTES))
    processes = [install.stockade.json("server", "status")["pid"], *install.workers]
    found = take_turns({name: partial(one_trial, box, processes) for name, box in boxes.items()}, rounds, settle)
    if [box.info()["tokens"]["calls"] for box in boxes.values()] != [0, rounds * CALLS, rounds * CALLS]:
        raise BenchError("not every call under a `model` rule was counted")
    (plain, plain_cpu), *judged = (map(median, zip(*each, strict=True)) for each in found.values())
    rows = []
    for name, (took, cpu) in zip(list(boxes)[1:], judged, strict=True):
        verdict = page.verdict(f"at most {MOST_MILLISECONDS}", took - plain <= MOST_MILLISECONDS)
        rows.append(row(f"ms for a call of 200 KB, with {name}", plain, took, verdict))
        rows.append(row("ms of the proxy's and the server's CPU time for it", plain_cpu, cpu))
    return rows


def latency_beside(sender: Sandbox, other: Sandbox) -> float:
    before = len(sender.audit())
    with sender.stream(sending(10**6)):
        time.sleep(0.5)
        latency = slowest_percent(load(other, 1, more="--latency"))
    if len(sender.audit()) == before or sender.audit(denied=True):
        raise BenchError("the large bodies did not pass")
    return latency


def largest_requests(install: Install, rounds: int) -> list[Row]:
    with install.boxes(8):  # So that every worker has started.
        time.sleep(3)
        count = len(install.workers)
    # Consecutive sandboxes are on different workers.
    made = [install.create(policy=each) for each in (HTTP_RULE, MODEL_RULE, None) for _ in range(count)]
    *senders, other = made[::count]
    trials = {"quiet": lambda: slowest_percent(load(other, 1, more="--latency"))}
    body = conversation(USUAL_BYTES, limits.INSPECTED_BYTES - 2 * USUAL_BYTES)
    for sender in senders:
        sender.write_file("/tmp/body", body)
        trials[sender.name] = partial(latency_beside, sender, other)
    quiet, plain, judged = map(median, take_turns(trials, rounds, settle).values())
    title = f"99th percentile in ms of another sandbox's requests beside calls of 32 MiB ({quiet:.2f} with none)"
    return [row(title, plain, judged)]


def row(title: str, plain: float, judged: float, verdict: str = "") -> Row:
    return [title, f"{plain:.2f}", f"{judged:.2f}", f"{judged - plain:+.2f}{verdict}"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.inspectors", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    page.add_option(parser)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    lab.enter()
    rows = []
    with lab.Internet() as internet, serve(internet) as origin:
        for part in (usual_requests, largest_requests):
            with installs.as_root(internet.ca_file) as stockade:
                rows += part(Install(stockade, origin), arguments.rounds)
    heads = ["What", "With an `http` rule", "With `model`", "Difference"]
    return publish("inspectors", arguments, heads, rows, f"Medians of {arguments.rounds} interleaved rounds.")


if __name__ == "__main__":
    exit_with(main)
