"""Commands that create or upgrade a workspace and run its whole pipeline."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path

import click

from flawgate.cli.output import emit, json_option

_DEFAULT_SERVICE_URL = "http://127.0.0.1:3000"

_directory_argument = click.argument(
    "directory", default=".", type=click.Path(file_okay=False, path_type=Path)
)


@click.command()
@_directory_argument
@json_option
def init(directory: Path, as_json: bool) -> None:
    """Create a workspace: git, DVC, dvc.yaml and params.yaml."""
    from flawgate.api import Workspace

    root = Workspace.create(directory).root
    steps = _format_next_steps(root, "import YOUR_LABELLED_IMAGES", "run")
    emit(as_json, {"workspace": str(root)}, f"{root} is a workspace. Next:\n{steps}")


@click.command()
@_directory_argument
@json_option
def demo(directory: Path, as_json: bool) -> None:
    """Create a workspace with generated images, and run the pipeline in it."""
    from flawgate.api import Workspace
    from flawgate.demo.setup import SAMPLES_DIRECTORY, set_up_demo

    workspace = set_up_demo(directory)
    click.echo("The dataset is 600 generated images of brake-pipe ends.", err=True)
    publication = Workspace(workspace.root).run_pipeline(stdout_to_stderr=as_json)
    if as_json:
        emit(as_json, publication.to_summary(), "")
    elif publication.champion:
        sample = shlex.quote(f"@{min((workspace.build / SAMPLES_DIRECTORY).glob('*.bmp'))}")
        click.echo(
            f"\nTo serve the champion:\n{_format_next_steps(workspace.root, 'serve')}\n"
            f"Open the console at {_DEFAULT_SERVICE_URL}/console. "
            "In another terminal, send one generated image, or a simulated line:\n"
            f"  curl --data-binary {sample} {_DEFAULT_SERVICE_URL}/predict\n"
            f"{_format_next_steps(Path.cwd(), 'simulate')}"
        )


@click.command()
@click.option("--url", default=_DEFAULT_SERVICE_URL, show_default=True, help="The service's address.")
@click.option(
    "--rate",
    default=1.0,
    show_default=True,
    type=click.FloatRange(0, 1000, min_open=True),
    help="Parts a second.",
)
@click.option("--count", type=click.IntRange(1), help="The number of parts. The default is until Ctrl-C.")
@click.option("--station", default="simulator", show_default=True, help="The station of each part.")
@click.option(
    "--defect-rate",
    default=0.15,
    show_default=True,
    type=click.FloatRange(0, 1),
    help="The fraction of parts with defects.",
)
@click.option(
    "--invalid-rate",
    default=0.02,
    show_default=True,
    type=click.FloatRange(0, 1),
    help="The fraction of frames that are unlit.",
)
@click.option(
    "--seed", type=click.IntRange(0), help="Selects the parts and their serials. The default is random."
)
@json_option
def simulate(
    url: str,
    rate: float,
    count: int | None,
    station: str,
    defect_rate: float,
    invalid_rate: float,
    seed: int | None,
    as_json: bool,
) -> None:
    """Send generated parts to a service that runs the demo's model.

    The service's key, if it has one, is read from FLAWGATE_API_KEY.
    """
    from flawgate.demo.line import LineClient, generate_frames, limit_rate

    client = LineClient(url, os.environ.get("FLAWGATE_API_KEY"))
    client.check_demo_model()
    click.echo(f"The console is at {client.url}/console. Ctrl-C stops the line.", err=True)
    counts = dict.fromkeys(("pass", "review", "fail", "invalid"), 0)
    with suppress(KeyboardInterrupt):
        for frame in limit_rate(islice(generate_frames(defect_rate, invalid_rate, seed), count), rate):
            disposition = client.send_frame(frame, station)
            counts[disposition] += 1
            click.echo(f"{frame.serial}  {disposition:<7}  generated: {frame.description}", err=as_json)
    total = sum(counts.values())
    summary = ", ".join(f"{value} {name}" for name, value in counts.items())
    emit(as_json, {"total": total, **counts}, f"Frames sent: {total} ({summary}).")


@click.command()
@json_option
def run(as_json: bool) -> None:
    """Run the whole pipeline. This is `dvc repro`, after fetching the dataset."""
    from flawgate.api import Workspace

    publication = Workspace().run_pipeline(stdout_to_stderr=as_json)
    if as_json:
        emit(as_json, publication.to_summary(), "")


@click.command()
@click.argument("url")
@click.option(
    "--endpoint", metavar="URL", help="MinIO's address. The default is AWS_ENDPOINT_URL, then AWS S3."
)
@json_option
def connect(url: str, endpoint: str | None, as_json: bool) -> None:
    """Keep the dataset and the registry under s3://BUCKET/PREFIX.

    Creates the bucket if it is missing, and copies the workspace's models to it.
    """
    from flawgate.sharing.connecting import connect_bucket
    from flawgate.workspace.layout import WorkspaceLayout

    result = connect_bucket(WorkspaceLayout.find_required(), url, endpoint)
    emit(as_json, result, result.format_summary())


@click.command()
@json_option
def upgrade(as_json: bool) -> None:
    """Bring dvc.yaml to this release, keeping your own stages, edits and comments."""
    from flawgate.workspace.layout import WorkspaceLayout
    from flawgate.workspace.upgrading import upgrade_workspace

    result = upgrade_workspace(WorkspaceLayout.find_required())
    emit(as_json, result, result.format_summary())


@click.command("accept-registry")
@json_option
def accept_registry(as_json: bool) -> None:
    """Continue with a registry that has been emptied or replaced.

    The next run is gated against that registry's champion, or as a first model if it has none.
    """
    from flawgate.workspace.layout import WorkspaceLayout
    from flawgate.workspace.tracking import lock_workspace

    workspace = WorkspaceLayout.find_required()
    registry = workspace.registry
    with lock_workspace(workspace):
        champion = registry.accept_identity()
    state = f"Its champion is version {champion}." if champion else "It has no champion."
    emit(as_json, {"registry": registry.url, "champion": champion}, f"Accepted {registry.url}. {state}")


def _format_next_steps(root: Path, *commands: str) -> str:
    """Return shell commands that also work if the environment is not activated."""
    program = Path(sys.argv[0]).resolve()
    path_entry = shutil.which("flawgate")
    name = "flawgate" if path_entry and Path(path_entry).resolve() == program else shlex.quote(str(program))
    cd_commands = [] if root == Path.cwd() else [f"cd {shlex.quote(str(root))}"]
    return "\n".join(f"  {line}" for line in [*cd_commands, *(f"{name} {command}" for command in commands)])


COMMANDS: list[click.Command] = [init, demo, simulate, run, connect, upgrade, accept_registry]
