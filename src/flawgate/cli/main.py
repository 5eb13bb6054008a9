"""The `flawgate` command."""

import sys

import click

from flawgate import __version__
from flawgate.cli import (
    architectures,
    cluster,
    data,
    importing,
    inference,
    inspections,
    models,
    relabel,
    scoring,
    shadow,
    steps,
    workspaces,
)
from flawgate.errors import FlawgateError, StageFailedError

_COMMAND_MODULES = (
    workspaces,
    importing,
    data,
    inference,
    inspections,
    models,
    shadow,
    relabel,
    cluster,
    steps,
    scoring,
    architectures,
)


class _OrderedGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_OrderedGroup, commands=[command for module in _COMMAND_MODULES for command in module.COMMANDS]
)
@click.version_option(__version__)
def flawgate() -> None:
    """From labelled defect images to a gated, served detector."""
    from flawgate.process import configure_process

    configure_process()


def main() -> None:
    try:
        flawgate(max_content_width=110)
    except StageFailedError:
        sys.exit(1)
    except (FlawgateError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)
