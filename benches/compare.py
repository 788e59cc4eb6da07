#!/usr/bin/env python3
"""Runs pvbook beside its peers and prints a table. See docs/performance.md."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from cluster_cases import bound, composed, drift, fleet, orphans
from harness import Bench
from host_cases import crowd, engine, fallback, scale, ssh, startup
from plays import Row

CASES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    case.__name__: case
    for case in (fleet, composed, bound, drift, orphans)
    + (engine, scale, ssh, fallback, crowd, startup)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pvbook", default="target/release/pvbook", type=Path)
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    arguments = parser.parse_args()
    print("| Work | pvbook | Peak memory | Compared |\n|---|---|---|---|")
    for name in arguments.case or CASES:
        with tempfile.TemporaryDirectory() as root:
            bench = Bench(str(arguments.pvbook.resolve()), Path(root))
            for row in CASES[name](bench):
                cost = f"{row.own.seconds:.3f} s | {row.own.megabytes:.0f} MB"
                print(f"| {row.work} | {cost} | {row.compared} |", flush=True)


if __name__ == "__main__":
    main()
