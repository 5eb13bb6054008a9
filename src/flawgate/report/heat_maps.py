"""The report's gallery of heat maps."""

from flawgate.artifacts.heat_maps import HeatMaps
from flawgate.dataset.versions import Dataset
from flawgate.report.pictures import Gallery, Picture


def build_heat_map_gallery(heat_maps: HeatMaps, dataset: Dataset) -> Gallery:
    pictures = [
        Picture(
            dataset.entries[heat_map.image],
            heat_map.box.label,
            heat_map.data_url,
            heat_map.region,
            outlines={"candidate": heat_map.box},
            remarks={"candidate": f"{heat_map.box.confidence:.2f}"},
        )
        for heat_map in heat_maps.maps
    ]
    return Gallery("Where it looks: HiResCAM on validation images", len(pictures), pictures)
