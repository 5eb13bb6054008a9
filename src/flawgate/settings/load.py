"""Reads params.yaml, and reports all its problems at once."""

import difflib
import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from flawgate.errors import SettingsError
from flawgate.settings.schema import Settings


def load_settings(path: Path) -> Settings:
    try:
        # The parser that DVC uses, so both read `1e-3` and `no` alike, and refuse a repeated key.
        written = YAML(typ="safe").load(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except YAMLError as error:
        raise SettingsError(f"{path} is not valid YAML: {_describe_syntax(error)}") from error
    try:
        # By way of JSON, where strict validation takes a list for a tuple.
        return Settings.model_validate_json(json.dumps(_with_empty_sections(written), default=str))
    except ValidationError as error:
        problems = "".join(f"\n  {line}" for line in _describe(error.errors()))
        raise SettingsError(f"Invalid settings in {path}:{problems}") from error


def _with_empty_sections(written: Any) -> Any:
    """YAML reads a heading with nothing under it as null."""
    if not isinstance(written, dict):
        return written or {}
    sections: dict[str, Any] = {name: {} if section is None else section for name, section in written.items()}
    if isinstance(candidates := sections.get("candidates"), dict):
        sections["candidates"] = {name: {} if own is None else own for name, own in candidates.items()}
    return sections


def _describe_syntax(error: YAMLError) -> str:
    mark = getattr(error, "problem_mark", None)
    return f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else str(error)


def _describe(problems: list[ErrorDetails]) -> Iterator[str]:
    """One line a key. A value that may be of several kinds has failed once for each."""
    for location, of_key in groupby(problems, key=lambda problem: _locate(problem)[0]):
        first, *others = of_key
        key = ".".join(location) or "the file"
        if first["type"] == "extra_forbidden":
            known = _locate(first)[1]
            near = difflib.get_close_matches(location[-1].lower(), known, n=1)
            advice = f"Did you mean {near[0]}?" if near else f"The settings here are {', '.join(known)}."
            yield f"{key}: no such setting. {advice}"
        elif first["type"] == "missing" and isinstance(first["loc"][-1], int):
            yield f"{key}: too few values (found {first['input']!r})."
        elif first["type"] == "missing":
            yield f"{key}: this setting is required."
        elif first["loc"][-1:] == ("[key]",) and location[0] == "candidates":
            yield f"{key}: a name starts with a letter and has up to 40 small letters, digits, - and _."
        else:
            expected = [first["msg"].removeprefix("Value error, ").rstrip(".")]
            messages = dict.fromkeys(other["msg"] for other in others if other["msg"] != first["msg"])
            expected += [message.removeprefix("Input should be ") for message in messages]
            found = "" if isinstance(first["input"], dict) else f" (found {first['input']!r})"
            yield f"{key}: {', or '.join(expected)}{found}."


def _locate(problem: ErrorDetails) -> tuple[tuple[str, ...], list[str]]:
    """The problem's key, without pydantic's own suffixes, and the keys that are valid beside it."""
    location: list[str] = []
    kind: Any = Settings
    siblings: list[str] = []
    for part in map(str, problem["loc"]):
        if isinstance(kind, type) and issubclass(kind, BaseModel) and part != "[key]":
            siblings = list(kind.model_fields)
            kind = kind.model_fields[part].annotation if part in siblings else None
        elif get_origin(kind) is dict:
            kind = get_args(kind)[1]
        else:
            break
        location.append(part)
    return tuple(location), siblings
