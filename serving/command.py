"""The `serve` command, which also runs where only the service's requirements are installed."""

import click

from flawgate.settings.device import DEVICE_VARIABLE, DEVICES

device_option = click.option(
    "--device",
    type=click.Choice(DEVICES),
    help=f"The default is {DEVICE_VARIABLE}, or else auto: CUDA where there is a GPU.",
)


@click.command()
@click.option("--port", default=3000, show_default=True, type=click.IntRange(1, 65535))
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Requires FLAWGATE_API_KEY unless loopback."
)
@device_option
@click.option("--workers", type=click.IntRange(1), help="Processes. The default is one for each 4 cores.")
@click.option("--watch", metavar="DIR", help="Also inspect each image file that appears in this directory.")
@click.option(
    "--watch-pattern",
    metavar="REGEX",
    help="Finds the groups serial, station and lot in a file's name. The default serial is the name's stem.",
)
@click.option("--watch-station", metavar="NAME", help="The station of the watched files.")
def serve(
    port: int,
    host: str,
    device: str | None,
    workers: int | None,
    watch: str | None,
    watch_pattern: str | None,
    watch_station: str | None,
) -> None:
    """Serve the champion over HTTP, and reload it when it changes."""
    from flawgate.serving.launch import launch_service

    watch_options = {"directory": watch, "pattern": watch_pattern, "station": watch_station}
    watch_overrides = {name: value for name, value in watch_options.items() if value is not None}
    launch_service(host, port, device=device, workers=workers, watch=watch_overrides)
