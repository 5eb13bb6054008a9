"""Runs the rules as Great Expectations suites, one for each table."""

from collections.abc import Iterator, Sequence
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig

from flawgate.dataset.validation.checks import Finding, Rule
from flawgate.dataset.validation.tables import Row, TableName


def run_suite(tables: dict[TableName, list[Row]], rules: Sequence[Rule]) -> list[Finding]:
    """A finding for each rule that some row breaks, in the order of `rules`."""
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    source = context.data_sources.add_pandas("dataset")
    findings: dict[Rule, Finding] = {}
    for name, rows in tables.items():
        own_rules = [rule for rule in rules if rule.check.table == name]
        if rows and own_rules:
            frame = pd.DataFrame([row.values for row in rows], dtype=float)
            definition = source.add_dataframe_asset(name).add_batch_definition_whole_dataframe(name)
            batch = definition.get_batch({"dataframe": frame})
            for rule, positions in _failures(batch, own_rules):
                findings[rule] = rule.finding([rows[position] for position in positions])
    return [findings[rule] for rule in rules if rule in findings]


def _failures(batch: Any, rules: Sequence[Rule]) -> Iterator[tuple[Rule, list[int]]]:
    suite = gx.ExpectationSuite("limits", [_expectation(rule) for rule in rules])
    by_name = {(rule.name, rule.severity): rule for rule in rules}
    for outcome in batch.validate(suite, result_format="COMPLETE").results:
        if not outcome.success:
            meta = outcome.expectation_config.meta
            yield by_name[meta["check"], meta["severity"]], outcome.result["unexpected_index_list"]


def _expectation(rule: Rule) -> Any:
    return gx.expectations.ExpectColumnValuesToBeBetween(
        column=rule.check.column,
        severity="critical" if rule.severity == "error" else "warning",
        meta={"check": rule.name, "severity": rule.severity},
        # A check that could not run is a fault in flawgate, and must not read as a finding.
        catch_exceptions=False,
        **{"min_value" if rule.name.startswith("min_") else "max_value": rule.limit},
    )
