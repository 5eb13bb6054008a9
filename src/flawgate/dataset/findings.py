"""What an import has to say about single files."""

from collections import defaultdict
from collections.abc import Iterable

from flawgate.records import Record
from flawgate.wording import printable, some_of


class Finding(Record):
    name: str
    reason: str


def finding(name: str, reason: object) -> Finding:
    return Finding(name=printable(name), reason=printable(str(reason)))


def by_reason(findings: Iterable[Finding], limit: int = 10) -> list[str]:
    """Indented lines, one for each reason, with the first few names that it applies to."""
    names = defaultdict(list)
    for found in findings:
        names[found.reason].append(found.name)
    lines = [f"  {some_of(named)}: {reason}" for reason, named in names.items()]
    return lines if len(lines) <= limit else [*lines[:limit], f"  and {len(lines) - limit:,} more reasons"]
