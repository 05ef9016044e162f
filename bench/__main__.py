"""The benchmark command."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict
from typing import TextIO

import click

# BLAS and OpenMP read these when they load, so they come before NumPy is imported.
for _library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{_library}_NUM_THREADS"] = "1"
os.environ["VECLIB_MAXIMUM_THREADS"] = "1"

from bench import harness, machine  # noqa: E402
from bench.cases import CASES  # noqa: E402


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)), metavar="[NAME]...")
@click.option("--list", "list_only", is_flag=True, help="Name the cases and stop.")
@click.option("--quick", is_flag=True, help="Small sizes: shows that the cases run, no more.")
@click.option(
    "--json", "json_file", type=click.File("w", lazy=False), help="Also write the results here."
)
def main(names: tuple[str, ...], list_only: bool, quick: bool, json_file: TextIO | None) -> None:
    """Run the named cases, or all of them, on one thread unless a case says otherwise.

    Exits with 1 if an answer is wrong. A missed target is marked MISS and is not an error.
    """
    cases = {name: CASES[name] for name in names or CASES}
    if list_only:
        for name, case in cases.items():
            click.echo(f"{name:<16}{harness.title(case)}")
        return

    host = machine.describe()
    click.echo("\n".join(f"{key:<16}{value}" for key, value in host.items()))
    if quick:
        click.echo("\nQuick run: the targets are set for the full sizes.")
    results = {}
    for name, case in cases.items():
        click.echo(f"\n{name}: {harness.title(case)}")
        results[name] = []
        for result in harness.run(case, quick):
            click.echo(result)
            results[name].append(result)

    statuses = [result.status for rows in results.values() for result in rows]
    click.echo("\n" + ", ".join(f"{statuses.count(s)} {s}" for s in dict.fromkeys(statuses)))
    if json_file:
        rows = [{"case": name, **asdict(row)} for name in results for row in results[name]]
        json.dump({"machine": host, "quick": quick, "results": rows}, json_file, indent=2)
    sys.exit(int("WRONG" in statuses))


if __name__ == "__main__":
    main(prog_name="python -m bench")
