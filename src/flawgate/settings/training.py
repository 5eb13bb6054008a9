"""The training settings, which every architecture has."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from flawgate.settings.section import Section

_Fraction = Annotated[float, Field(ge=0, le=1)]

_BOTH_PAPERS = {"image_size": 640, "momentum": 0.937, "weight_decay": 0.0005, "mosaic": 1.0}
_RECIPES: dict[str, dict[str, Any]] = {
    "fp-yolov8": {
        **_BOTH_PAPERS,
        "epochs": 300,
        "batch_size": 32,
        "optimizer": "AdamW",  # the paper names none, and this one suits its learning rate
        "learning_rate": 0.001,
        "final_learning_rate_share": 0.1,
    },
    "mrp-yolo": {**_BOTH_PAPERS, "epochs": 150, "batch_size": 8, "optimizer": "SGD", "learning_rate": 0.01},
}


class TrainingSettings(Section):
    recipe: Literal["fp-yolov8", "mrp-yolo"] | None = None
    """A paper's training settings, as defaults for the keys below."""
    start_from: int | str | None = "champion"
    """`champion` if it is compatible, a version, or a weights file, to copy the matching layers from."""
    preset: Literal["quick", "default", "thorough"] = "default"
    max_minutes: Annotated[float, Field(gt=0)] | None = None
    epochs: Annotated[int, Field(ge=1)] | Literal["auto"] = "auto"
    image_size: Annotated[int, Field(ge=64, le=4096)] | Literal["auto"] = "auto"
    batch_size: Annotated[int, Field(ge=2)] = 16
    optimizer: Literal["AdamW", "SGD"] = "AdamW"
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.002
    backbone_learning_rate_share: _Fraction = 0.5
    final_learning_rate_share: _Fraction = 0.01
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    weight_decay: _Fraction = 0.05
    mosaic: _Fraction = 0.5
    flips: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        if isinstance(values, dict):
            return _RECIPES.get(str(values.get("recipe")), {}) | values
        return values
