"""The comparison as a table, a chart and a headline, judged against the targets."""

from statistics import median

from bench import chart, page
from bench.contenders import CONTENDERS
from bench.workloads import WORKLOADS

Rates = dict[str, list[float]]  # By contender.
Results = dict[str, Rates]  # By workload.


def table(results: Results, rounds: int, seconds: int) -> str:
    heads = ["Work", *(each.TITLE for each in CONTENDERS.values()), "Stockade's ratio"]
    rows = [
        [WORKLOADS[name].title, *(_spread(rates.get(each)) for each in CONTENDERS), _targets(name, rates)]
        for name, rates in results.items()
    ]
    setting = f"Medians of {rounds} interleaved rounds of {seconds} s, with the lowest and highest. {page.machine()}."
    return f"{page.table(heads, rows)}\n\n{setting}"


def all_met(results: Results) -> bool:
    return all(ratio >= target for name, rates in results.items() for _, ratio, target in _ratios(name, rates))


def write(results: Results, text: str) -> None:
    page.write("comparison", text)
    panels = {
        WORKLOADS[name].title: {CONTENDERS[each].TITLE: values for each, values in rates.items()}
        for name, rates in results.items()
    }
    page.PAGE.with_suffix(".svg").write_text(chart.draw(panels))
    shown = ("mitmproxy", "squid", "stockade")
    rows = [
        [WORKLOADS[name].title, *(f"{median(results[name][each]):,.0f}" for each in shown)]
        for name in ("requests", "connections", "download")
    ]
    headline = page.table(["Work", *(CONTENDERS[each].TITLE for each in shown)], rows)
    page.write("speed", f"{headline}\n\nMeasured by `make bench` on {page.machine()}.", page.README)


def _spread(values: list[float] | None) -> str:
    return f"{median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})" if values else ""


def _ratios(name: str, rates: Rates) -> list[tuple[str, float, float]]:
    return [
        (CONTENDERS[peer].TITLE, median(rates["stockade"]) / median(rates[peer]), target)
        for peer, target in WORKLOADS[name].targets.items()
        if peer in rates and "stockade" in rates
    ]


def _targets(name: str, rates: Rates) -> str:
    return "; ".join(
        f"{ratio:.2f} times {peer}" + page.verdict(f"at least {target:g}", ratio >= target)
        for peer, ratio, target in _ratios(name, rates)
    )
