"""Upgrades a workspace's dvc.yaml by a three-way merge of the user's file and two revisions of the template.

templates/stages.yaml is the current revision, and templates/stages-N.yaml is the earlier revision N. From
revision 2, a template's first line is a comment with its number.
"""

import re
from collections.abc import Sequence
from importlib.resources import files
from io import StringIO
from typing import Any

from ruamel.yaml import YAML, YAMLError

from flawgate.errors import WorkspaceError
from flawgate.records import Record, write_atomically
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.tracking import lock_workspace

_REVISION_COMMENT = re.compile(r"^# flawgate pipeline revision (\d+)\b.*\n", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|\s)(#.*)", re.MULTILINE)
_PATH_LISTS = ("deps", "outs", "params", "metrics", "plots")
_ABSENT: Any = object()


class UpgradeResult(Record):
    changed: bool
    revision: int
    added: tuple[str, ...]
    updated: tuple[str, ...]
    removed: tuple[str, ...]
    kept: tuple[str, ...]
    """The user's own stages, and flawgate's stages that retain the user's edits."""

    def format_summary(self) -> str:
        lines = ["Upgraded dvc.yaml. Review and commit it." if self.changed else "dvc.yaml is up to date."]
        stages_by_label = {
            "Added stages": self.added,
            "Updated stages": self.updated,
            "Removed stages": self.removed,
            "Kept your stages and edits": self.kept,
        }
        lines += [f"  {label}: {', '.join(names)}" for label, names in stages_by_label.items() if names]
        return "\n".join(lines)


def upgrade_workspace(workspace: WorkspaceLayout) -> UpgradeResult:
    """Bring dvc.yaml to this release's template, keeping the user's stages, edits and comments.

    This is idempotent. Raises WorkspaceError, and changes nothing, if the user and the release both changed
    one value.
    """
    path = workspace.root / "dvc.yaml"
    with lock_workspace(workspace):
        text, result = merge_pipeline(path.read_text(encoding="utf-8-sig"), load_templates())
        if result.changed:
            write_atomically(path, text.encode())
    return result


def load_templates() -> list[str]:
    """Return every revision of the template, oldest first."""
    directory = files("flawgate") / "templates"
    current = (directory / "stages.yaml").read_text(encoding="utf-8")
    earlier = (directory / f"stages-{revision}.yaml" for revision in range(1, _parse_revision(current)))
    return [*(path.read_text(encoding="utf-8") for path in earlier), current]


def merge_pipeline(text: str, templates: Sequence[str]) -> tuple[str, UpgradeResult]:
    """Return the dvc.yaml in `text` with the changes from its own template revision to the newest."""
    revision = _parse_revision(text)
    if not 1 <= revision <= len(templates):
        raise WorkspaceError(
            f"dvc.yaml has pipeline revision {revision}, and this release supports 1 to {len(templates)}. "
            "Upgrade flawgate."
        )
    current, base, target = map(_load_stages, (text, templates[revision - 1], templates[-1]))
    # A stage that the user's file lacks is always added. `frozen: true` is DVC's way to disable one.
    base = {name: stage for name, stage in base.items() if name in current}
    merged = _merge_values(base, current, target, "stages")
    if text == templates[revision - 1]:
        upgraded = templates[-1]
    else:
        upgraded = text if merged == current else _write_stages(text, merged)
        if revision_comment := revision < len(templates) and _REVISION_COMMENT.search(templates[-1]):
            upgraded = revision_comment[0] + _REVISION_COMMENT.sub("", upgraded)
    return upgraded, UpgradeResult(
        changed=upgraded != text,
        revision=len(templates),
        added=tuple(name for name in merged if name not in current),
        updated=tuple(name for name in merged if name in current and merged[name] != current[name]),
        removed=tuple(name for name in current if name not in merged),
        kept=tuple(name for name in merged if merged[name] != target.get(name)),
    )


def _parse_revision(text: str) -> int:
    return int(match[1]) if (match := _REVISION_COMMENT.search(text)) else 1


def _load_stages(text: str) -> dict[str, Any]:
    try:
        document = YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise WorkspaceError(f"dvc.yaml is not valid YAML: {error}") from error
    if not isinstance(document, dict) or not isinstance(document.get("stages"), dict):
        raise WorkspaceError("dvc.yaml must have a `stages` mapping. Restore it with git.")
    return document["stages"]


def _merge_values(base: Any, current: Any, target: Any, key_path: str) -> Any:
    """Apply the change from `base` to `target` to the user's `current` value. Each may be _ABSENT."""
    if current == base:
        return target
    if target in (base, current):
        return current
    if isinstance(current, dict) and isinstance(target, dict):
        base = base if isinstance(base, dict) else {}
        merged = {
            key: _merge_values(
                base.get(key, _ABSENT),
                current.get(key, _ABSENT),
                target.get(key, _ABSENT),
                f"{key_path}.{key}",
            )
            for key in current | target
        }
        return {key: value for key, value in merged.items() if value is not _ABSENT}
    if isinstance(current, list) and isinstance(target, list) and key_path.endswith(_PATH_LISTS):
        base = base if isinstance(base, list) else []
        by_path = _merge_values(
            _index_entries(base), _index_entries(current), _index_entries(target), key_path
        )
        return list(by_path.values())
    yours, expected = ("absent" if value is _ABSENT else repr(value) for value in (current, target))
    raise WorkspaceError(
        f"You and this release both changed {key_path} in dvc.yaml: yours is {yours}, and the release's is "
        f"{expected}. Nothing was changed. Take the release's value, upgrade, and then repeat your edit."
    )


def _index_entries(entries: list[Any]) -> dict[str, Any]:
    """An entry is a path, or a mapping of one path to its options."""
    return {next(iter(entry), "") if isinstance(entry, dict) else entry: entry for entry in entries}


def _write_stages(text: str, stages: dict[str, Any]) -> str:
    """Return `text` with its `stages` replaced, retaining its comments and the indentation of its lists."""
    yaml, output = YAML(), StringIO()
    yaml.preserve_quotes, yaml.width = True, 2**16
    if re.search(r"^( *)\w+:\n\1 +- ", text, re.MULTILINE):
        yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(text)
    _update_node(document["stages"], stages)
    yaml.dump(document, output)
    if _load_stages(output.getvalue()) != stages:
        raise WorkspaceError(
            "A YAML anchor in dvc.yaml shares a value that this release changes. Nothing was changed. "
            "Replace the anchor's aliases with copies, and upgrade again."
        )
    # ruamel.yaml attaches a comment to the preceding node, so removing that node removes the comment.
    detached = [f"{comment}\n" for comment in _COMMENT.findall(text) if comment not in output.getvalue()]
    return "".join([output.getvalue(), *detached])


def _update_node(node: Any, value: Any) -> Any:
    """Return `value`, by editing the round-trip `node` in place where both are collections."""
    if isinstance(node, dict) and isinstance(value, dict):
        for key in [key for key in node if key not in value]:
            del node[key]
        for key, child in value.items():
            if key not in node or node[key] != child:
                node[key] = _update_node(node.get(key), child)
    elif isinstance(node, list) and isinstance(value, list):
        for index in reversed([index for index, entry in enumerate(node) if entry not in value]):
            del node[index]
        for index, entry in enumerate(value):
            if entry not in node:
                node.insert(index, entry)
    else:
        return value
    return node
