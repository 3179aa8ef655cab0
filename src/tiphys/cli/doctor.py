"""tiphys doctor"""

import click

from tiphys.cli.command import command


@command()
def doctor() -> int:
    """Check an installation, ours or Argo CD's."""
    raise click.ClickException("no checks are defined")
