"""Mix changes with faults, then check that the cluster equals Git and that nothing wrong was done on the way.

The seed picks the changes and faults and their order. How they interleave is up to the machine.
"""

import secrets
import sys

import click

from support.scratch import scratch_folder

from .run import soak


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seed", type=int, default=lambda: secrets.randbelow(10**6), show_default="a random one")
@click.option("--minutes", type=click.FloatRange(0.1), default=10)
@click.option("--replicas", type=click.IntRange(2), default=3)
def main(seed, minutes, replicas):
    print(f"Seed {seed}, {minutes:g} minutes, {replicas} replicas", flush=True)
    with scratch_folder("tiphys-soak-") as home:
        report = soak(home, seed, 60 * minutes, replicas)
        for title, counts in (("Done", dict(sorted(report.done.items()))), ("Seen", report.seen)):
            print(f"{title}: " + ", ".join(f"{name} {count}" for name, count in counts.items()))
        print(*report.trends, *(f"VIOLATION: {line}" for line in report.violations), sep="\n", flush=True)
        if report.violations:
            sys.exit(1)
    print("The cluster equals Git. Nothing declared was deleted, no hook ran twice, and no log has a traceback.")


main(prog_name="make soak ARGS=...")
