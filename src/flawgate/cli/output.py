"""How commands answer: text for a person, or one JSON document."""

import json
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def emit(as_json: bool, document: Any, text: str) -> None:
    """Prints `document`, which may hold records, or else `text`."""
    if as_json:
        click.echo(json.dumps(document, default=lambda record: record.model_dump(mode="json")))
    else:
        click.echo(text)
