"""A few lines of Markdown, for a pull request or a chat."""

import re

from flawgate.artifacts.decision import REPORT_FILE, Decision
from flawgate.artifacts.validation import ValidationReport
from flawgate.evaluation.scoring import select_headings
from flawgate.monitoring.webhook import escape_chat_text
from flawgate.report.phrases import (
    describe_decision,
    format_percent,
    format_verdict_label,
    select_first_reasons,
)
from flawgate.wording import count

_OMITTED_METRICS = ("map50_95", "precision", "recall")
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#]|^[-+]|(?<=\d)[.)](?= |$)(?!$)")
_MAX_NAME_LENGTH = 80


def format_summary(decision: Decision, validation: ValidationReport) -> str:
    judgement = decision.judgement
    reasons = select_first_reasons(judgement.comparison.reasons)
    blocks = [
        f"### {format_verdict_label(decision)}: {_escape_markdown(describe_decision(decision))}",
        "\n".join(f"- {_escape_markdown(reason)}" for reason in reasons),
    ]
    if test := judgement.test:
        scores = [(decision.winner.name, test)]
        if decision.champion_test:
            scores.append((f"Version {judgement.champion}", decision.champion_test))
        headings = select_headings([test, decision.champion_test])
        names = [name for name in headings if name not in _OMITTED_METRICS]
        rows = [
            [
                f"Test, {count(test.images, 'image')} of {count(test.groups, 'part')}",
                *map(headings.__getitem__, names),
            ],
            [":--", *["--:"] * len(names)],
            *(
                [
                    _escape_markdown(title, _MAX_NAME_LENGTH),
                    *(format_percent(getattr(score, name)) for name in names),
                ]
                for title, score in scores
            ),
        ]
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    blocks += map(_escape_markdown, decision.remarks)
    blocks += [
        f"Candidate {_escape_markdown(each.name, _MAX_NAME_LENGTH)} failed: {_escape_markdown(each.failure)}"
        for each in decision.candidates
        if each.failure
    ]
    blocks.append(
        f"Data version {decision.winner.data_version}: {count(validation.images, 'image')}, "
        f"{count(len(validation.findings), 'finding')}. The rest is in `{REPORT_FILE}`."
    )
    return "\n\n".join(blocks) + "\n"


def _escape_markdown(text: str, max_length: int = 600) -> str:
    return _MARKUP.sub(r"\\\g<0>", escape_chat_text(text, max_length))
