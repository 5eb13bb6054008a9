"""A stored file with new keys has a new format number. keys.json lists each format's keys: only add to it."""

import json
from pathlib import Path

import pytest

from flawgate.artifacts.check_images import CheckAnomalyScores, CheckResults
from flawgate.artifacts.judgement import JudgementEntry
from flawgate.artifacts.model_card import ModelCard
from flawgate.artifacts.prediction_statistics import PredictionStatistics
from flawgate.artifacts.provenance import Provenance
from flawgate.components.runs import FinishedRun
from flawgate.dataset.versions import DatasetVersion
from flawgate.errors import StorageError, UnsupportedFormatError
from flawgate.labelling.tasks import Ticket
from flawgate.monitoring.frames import FrameTags
from flawgate.monitoring.shadow.evidence import ShadowLabel, ShadowSample, WorkerProgress
from flawgate.registry.pointer import Pointer
from flawgate.registry.shadow_pointer import SeenParts, ShadowEntry
from flawgate.registry.version import ModelVersion

KEYS = json.loads(Path(__file__).with_name("keys.json").read_text())
STORED_DOCUMENTS = [
    *(DatasetVersion, ModelVersion, Pointer, JudgementEntry, Ticket, FinishedRun),
    *(ModelCard, CheckResults, CheckAnomalyScores, PredictionStatistics, Provenance),
    *(ShadowEntry, SeenParts, ShadowSample, ShadowLabel, WorkerProgress, FrameTags),
]


def iterate_keys(schema, definitions, prefix=""):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for name, child in schema.get("properties", {}).items():
        yield prefix + name
        yield from iterate_keys(child, definitions, f"{prefix}{name}.")
    containers = (schema.get("items"), schema.get("additionalProperties"))
    for child in (*schema.get("anyOf", ()), *schema.get("prefixItems", ()), *containers):
        if isinstance(child, dict):
            yield from iterate_keys(child, definitions, prefix)


@pytest.mark.parametrize("document", STORED_DOCUMENTS, ids=lambda document: document.__name__)
def test_a_stored_document_has_the_keys_of_its_format(document):
    schema = document.model_json_schema()
    expected = KEYS[document.__name__][str(document.NEWEST_FORMAT)].split()
    assert set(iterate_keys(schema, schema.get("$defs"))) == set(expected)


@pytest.mark.parametrize(
    ("content", "error_type", "message"),
    [
        ({"format": 2}, UnsupportedFormatError, "has format 2.*Upgrade flawgate"),
        ({"format": 1, "boxes": {}, "masks": {}}, UnsupportedFormatError, "key 'masks'.*Upgrade flawgate"),
        ({"format": 1, "bxoes": {}}, StorageError, "is corrupt"),
    ],
)
def test_a_newer_file_is_told_apart_from_a_corrupt_one(content, error_type, message):
    with pytest.raises(error_type, match=message):
        CheckResults.parse(json.dumps(content).encode(), "expected.json")
