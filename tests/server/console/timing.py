"""Times the console and the exports on a trail of a million records, in the lab."""

import random
import statistics
import time

import lab
from lab.browser import chromium
from lab.collector import TAKEN, Collector
from lab.console_client import Visitor, link_of
from stockade.model import clock
from stockade.server.store.store import Store

RECORDS, AT_ONCE = 1_000_000, 20_000
QUERIES = (
    "records?show=calls&since=24h",
    "records?show=calls&since=24h&sandbox=box-7&verdict=deny",
    "records?show=calls&since=24h&text=nowhere",
    "hosts?show=calls&since=24h",
    "hosts?show=calls&since=24h&sandbox=box-7",
    f"records?show=calls&since=24h&after={RECORDS}",
    "overview",
)


def fill(home):
    """Requests of 100 sandboxes to 300 hosts within the last hours. One in 20 is denied."""
    store, chance, began = Store(home), random.Random(0), clock.now() - RECORDS * 10_000

    def record(number):
        box, host = chance.randrange(100), f"host-{chance.randrange(300)}.example.com"
        outcome = ("deny", "http-rule") if chance.randrange(20) == 0 else ("allow", "rule")
        call = host, 443, "GET", f"/repos/acme/shop/issues/{number}", 200, "upstream", f"policy.yaml:3 allow {host}"
        subject = f"box-{box}", f"{box:016x}", "root", "0" * 16
        return [began + number * 10_000, 1, *subject, "http", *outcome, *call, None, None, None, None]

    for start in range(0, RECORDS, AT_ONCE):
        with store.database.writing() as connection:
            store.chain.append(connection, list(map(record, range(start, start + AT_ONCE))), {})
    store.database.close()


def report(what, work, times=1):
    spent = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        spent.append(time.perf_counter() - began)
    print(f"{1000 * statistics.median(spent):8.0f} ms  {what}", flush=True)


def time_page(install):
    with chromium() as browser:
        page, link = browser.new_page(), link_of(install)
        row, legend = page.locator("#timeline li").first, page.locator("#allowed-total", has_text="allowed")
        report("the page, up to its first rows and bars", lambda: (page.goto(link), row.wait_for(), legend.wait_for()))
        report("and on to the whole chart", lambda: page.wait_for_function("() => counting.hidden"))
        page.get_by_role("searchbox", name="Search").fill("nowhere")
        report("a search that finds nothing", page.get_by_text("No records match").wait_for)


def time_export(install, name, value):
    install.ok("server", "stop")
    install.env[name] = str(value)
    visitor = Visitor(install).log_in()
    report(f"overview, while {name} catches up", lambda: visitor.get("console/overview"), 200)
    before, began = waiting(install), time.perf_counter()
    time.sleep(10)
    print(f"{(before - waiting(install)) / (time.perf_counter() - began):8.0f} records a second to {name}")
    del install.env[name]


def waiting(install):
    return install.json("server", "status")["exports"][0]["waiting"]


def main():
    lab.enter()
    with lab.Internet() as internet, lab.Stockade(internet.ca_file) as install:
        fill(install.home)
        visitor = Visitor(install).log_in()
        for query in QUERIES:
            report(query, lambda query=query: visitor.get(f"console/{query}"), 21)
        time_page(install)
        internet.route("/v1/logs", lambda _, sock: sock.sendall(TAKEN) or True)
        time_export(install, "STOCKADE_EXPORT_OTLP", Collector.URL)
        time_export(install, "STOCKADE_EXPORT_FILE", install.home / "audit.jsonl")


if __name__ == "__main__":
    main()
