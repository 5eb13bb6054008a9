"""Heat maps of one candidate, computed in advance so that the gate needs no PyTorch."""

from flawgate.boxes import Box, Region
from flawgate.records import Document, Record


class HeatMap(Record):
    image: str
    box: Box
    region: Region
    data_url: str


class HeatMaps(Document):
    model_digest: str | None = None
    maps: tuple[HeatMap, ...] = ()
