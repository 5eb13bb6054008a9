"""Small test sets, and models whose every hit and miss is stated."""

from flawgate.boxes import Box
from flawgate.evaluation.comparison import ModelPredictions
from flawgate.evaluation.truth import Truth

HERE, ELSEWHERE = (10, 10, 30, 30), (60, 60, 80, 80)


def truth_of(boxes, classes=None, groups=None):
    classes = classes or sorted({box.label for of_image in boxes.values() for box in of_image})
    return Truth(boxes, groups or {image: image for image in boxes}, classes)


def parts(good=0, shots=1, **defective):
    """Parts named `crack 0`, `good 0` and so on, each with one defect or none."""
    boxes, groups = {}, {}
    for name, count in {**defective, "good": good}.items():
        for index in range(count * shots):
            boxes[f"{name} {index}"] = [] if name == "good" else [Box(name, *HERE)]
            groups[f"{name} {index}"] = f"{name} {index // shots}"
    return truth_of(boxes, list(defective), groups)


def model(truth, classes=None, false_rejects=0, latency_ms=None, **missed):
    """Finds every defect of its classes but the first `missed[name]` of each, or those in a range."""
    classes = classes or truth.classes
    predictions = {}
    for image, boxes in truth.boxes.items():
        name, index = image.split()
        lost = missed.get(name, 0)
        if name == "good":
            predictions[image] = [Box(classes[-1], *ELSEWHERE, 0.6)] if int(index) < false_rejects else []
        elif name in classes and int(index) not in (range(lost) if isinstance(lost, int) else lost):
            predictions[image] = [box._replace(confidence=0.9) for box in boxes]
    return ModelPredictions(predictions, dict.fromkeys(classes, 0.5), classes, latency_ms)
