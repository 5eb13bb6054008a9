"""The project's labelling config, and boxes in the form that it takes."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

from lxml import etree

from flawgate.boxes import Box
from flawgate.errors import FlawgateError

# A Header has no name, so the image stays the one data key, without which uploads are refused.
# At full width, the tool bar would hide the image's edges.
_NEW_CONFIG = """<View>
  <Header value="$source_name" size="5"/>
  <Header value="$reason" size="5" style="font-weight: normal"/>
  <RectangleLabels name="defects" toName="image" strokeWidth="2" opacity="0.1" canRotate="false"/>
  <Image name="image" value="$image" zoom="true" zoomControl="true" brightnessControl="true"
         contrastControl="true" width="90%" maxWidth="90%"/>
</View>"""
# Label Studio's own choices are often too pale to see on steel.
_COLOURS = ("#ff3b30", "#007aff", "#00b84a", "#ff9500", "#d633ff", "#00bcd4", "#e6c700", "#ff2d92")
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_blank_text=True)


def with_classes(config: str | None, classes: Sequence[str], title: str) -> str | None:
    """`config` with the classes that it lacks, and the user's own edits kept. None if it lacks none."""
    root = etree.fromstring((config or "<View/>").encode(), _PARSER)
    if not len(root):
        root = etree.fromstring(_NEW_CONFIG, _PARSER)
    tool = root.find(".//RectangleLabels[@name='defects'][@toName='image']")
    if tool is None:
        raise FlawgateError(
            f"The Label Studio project {title!r} has a labelling config that flawgate did not make, and it "
            "was left as it is. Give relabel.project another title in params.yaml."
        )
    present = {label.get("alias") or label.get("value") for label in tool.iter("Label")}
    missing = [name for name in classes or ([] if present else ["defect"]) if name not in present]
    for name, colour in zip(missing, islice(cycle(_COLOURS), len(present), None), strict=False):
        label = etree.SubElement(tool, "Label", value=name, background=colour)
        if "$" in name:
            # In a value, $ starts a variable. An alias is taken as it is, and is what annotations hold.
            label.attrib.update({"value": name.replace("$", "$\N{ZERO WIDTH SPACE}"), "alias": name})
    return etree.tostring(root, encoding="unicode", pretty_print=True) if missing else None


def regions(boxes: Sequence[Box], width: int, height: int) -> list[dict[str, Any]]:
    return [
        {
            "id": f"box{number}",
            "type": "rectanglelabels",
            "from_name": "defects",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            "value": {
                "x": _percent(box.x1, width),
                "y": _percent(box.y1, height),
                "width": _percent(box.width, width),
                "height": _percent(box.height, height),
                "rotation": 0,
                "rectanglelabels": [box.label],
            },
        }
        for number, box in enumerate(boxes, start=1)
    ]


def _percent(pixels: float, side: int) -> float:
    return min(100.0, 100 * pixels / side)
