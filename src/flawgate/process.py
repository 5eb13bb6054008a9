"""Process-wide configuration, for processes that flawgate owns: the CLI, the service and Kubeflow pods."""

import gc
import logging
import os
import sys

from flawgate import TELEMETRY_SWITCHES


def configure_process() -> None:
    """Configure a process that runs one command or step. Library code must not call this."""
    # ultralytics uploads training runs to its platform if it finds an API key.
    os.environ.update(TELEMETRY_SWITCHES, ULTRALYTICS_API_KEY="", YOLO_VERBOSE="false")
    # Libraries, datasets and predictions are many long-lived objects, which each collection would traverse.
    gc.set_threshold(20_000, 20, 100)
    configure_logging()


def configure_logging() -> None:
    """Write flawgate's log messages to standard error, independently of the root logger."""
    logger = logging.getLogger("flawgate")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
