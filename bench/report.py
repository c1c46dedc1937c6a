"""The comparison as a table, a chart and a headline, judged against the targets."""

from statistics import median

from bench import chart, page
from bench.contenders import CONTENDERS
from bench.workloads import OURS, WORKLOADS

Rates = dict[str, list[float]]  # By contender.
Results = dict[str, Rates]  # By workload.


def table(results: Results, rounds: int, seconds: int) -> str:
    heads = ["Work", *(each.TITLE for each in CONTENDERS.values())]
    rows = [
        [WORKLOADS[name].title, *(_spread(rates.get(each)) for each in CONTENDERS)] for name, rates in results.items()
    ]
    ratios = [[WORKLOADS[name].title, *(_ratios(results, name, each) for each in OURS)] for name in results]
    ratio_heads = ["Ratios", *(CONTENDERS[each].TITLE for each in OURS)]
    setting = f"Medians of {rounds} interleaved rounds of {seconds} s, with the lowest and highest. {page.machine()}."
    return f"{page.table(heads, rows)}\n\n{page.table(ratio_heads, ratios)}\n\n{setting}"


def write(results: Results, text: str) -> None:
    page.write("comparison", text)
    panels = {
        WORKLOADS[name].title: {CONTENDERS[each].TITLE: rates[each] for each in CONTENDERS if each in rates}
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


def _ratios(results: Results, name: str, ours: str) -> str:
    """The uncompiled build has no targets."""
    workload, rates = WORKLOADS[name], results[name]
    if ours not in rates:
        return ""
    others = [(CONTENDERS[peer].TITLE, rates.get(peer), target) for peer, target in workload.targets.items()]
    if workload.over_http1:
        same_work, target = workload.over_http1
        others.append(("its HTTP/1.1", results.get(same_work, {}).get(ours), target))
    ratios = [(title, median(rates[ours]) / median(theirs), target) for title, theirs, target in others if theirs]
    return "; ".join(
        f"{ratio:.2f} times {title}" + page.verdict(f"at least {target:g}", ratio >= target) * (ours != "uncompiled")
        for title, ratio, target in ratios
    )
