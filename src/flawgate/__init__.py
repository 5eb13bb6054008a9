"""From labelled defect images to a gated, served detector. docs/python-api.md describes the public names."""

import importlib
import os

__version__ = "0.2.0"

TELEMETRY_SWITCHES = {
    "BENTOML_DO_NOT_TRACK": "True",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NNCF_CI": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}

# Dependencies read these when first imported, and child processes inherit them. The caller's values are kept.
for _name, _value in {**TELEMETRY_SWITCHES, "AWS_EC2_METADATA_DISABLED": "true"}.items():
    os.environ.setdefault(_name, _value)

# Loaded on first use, so that `import flawgate` stays fast. __init__.pyi lists them for type checkers.
_EXPORTS = {
    "api": ("Workspace", "load_inspector", "open_inspection_log"),
    "monitoring.log.store": ("InspectionLog",),
    "monitoring.log.rows": ("InspectionNotFoundError",),
    "monitoring.log.reviews": ("ReviewConflictError",),
    "inspection.inspector": ("Inspector",),
    "inspection.result": ("InspectionResult",),
    "boxes": ("Box",),
    "dataset.import_result": ("ImportResult",),
    "artifacts.decision": ("Publication",),
    "errors": (
        *("FlawgateError", "DatasetError", "ImageError", "InvalidFrameError", "ModelError"),
        *("SettingsError", "StageFailedError", "StorageError", "WorkspaceError"),
    ),
}
__all__ = [name for names in _EXPORTS.values() for name in names]


def __getattr__(name: str) -> object:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"flawgate.{module}"), name)
    raise AttributeError(f"module 'flawgate' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
