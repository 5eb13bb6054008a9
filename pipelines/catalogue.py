"""The pipelines by name."""

from pathlib import Path

from kfp.compiler import Compiler

from flawgate.pipelines.pods import PodOptions
from flawgate.pipelines.relabel import build_relabel_pipeline
from flawgate.pipelines.retrain import build_retrain_pipeline
from flawgate.settings.cluster import ClusterSettings

PIPELINES = {"retrain": build_retrain_pipeline, "relabel": build_relabel_pipeline}


def compile_pipeline(name: str, settings: ClusterSettings, output_directory: Path) -> Path:
    output_directory.mkdir(parents=True, exist_ok=True)
    file = output_directory / f"{name}.yaml"
    Compiler().compile(PIPELINES[name](PodOptions(settings)), str(file))
    return file
