"""flower-amc"""

import click

from sim.cli import lookup, results, training
from sim.cli.conventions import HELP


@click.group(context_settings=HELP)
@click.version_option(package_name="flower-amc")
def main() -> None:
    """Learn to classify modulations together, over a noisy link.

    Start with `flower-amc compare`. Exit codes: 0 done, 2 bad input, 1 a failed run.
    """


for module in (training, results, lookup):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            main.add_command(command)
