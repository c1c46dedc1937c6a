import argparse

import lab
from bench import page
from bench.growth import floods, records, sizes
from bench.growth.install import Install
from bench.origin import serve
from bench.running import exit_with, publish

PARTS = {
    "rules": sizes.rules,
    "sandboxes": sizes.busy_sandboxes,
    "connections": sizes.open_connections,
    "records": records.long_trail,
    "floods": floods.beside_a_flood,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.growth", description="Exits with 1 if a target is missed.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    page.add_option(parser)
    arguments = parser.parse_args()
    if arguments.write and 0 < len(set(arguments.parts) - {"floods"}) < len(PARTS) - 1:
        parser.error("--write takes whole tables: `floods`, or all the other parts, or both")
    lab.enter()
    rows = {}
    with lab.Internet() as internet, serve(internet) as origin, serve(internet, floods.PORT, origin.token):
        for name in arguments.parts:
            with lab.Stockade(internet.ca_file) as stockade:
                rows[name] = PARTS[name](Install(stockade, origin))
    tables = {
        "floods": (["What", "Quiet", "In the flood", "Ratio"], rows.pop("floods", [])),
        "growth": (
            ["What", "At that size", "At ten times that", "Ratio"],
            [row for each in rows.values() for row in each],
        ),
    }
    return max([publish(name, arguments, *table) for name, table in tables.items() if table[1]])


exit_with(main)
