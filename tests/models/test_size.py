import pytest

from flawgate.models.size import compute_size
from flawgate.settings.candidate import CandidateSettings


@pytest.mark.parametrize(
    ("classes", "parts", "built", "fused", "gflops"),
    [
        (4, "", 3_011_628, 3_006_428, 8.09),
        (4, "ghost_v2", 2_541_540, 2_536_292, 6.73),
        (4, "fadh", 2_992_492, 2_986_588, 7.64),
        (4, "ghost_v2 fadh dynamic_atss", 2_522_404, 2_516_452, 6.28),
        (6, "", 3_012_018, 3_006_818, 8.09),
        (6, "msa_sppf", 8_373_062, 8_367_862, 12.38),
        (6, "msa_sppf dynamic_conv", 10_104_126, 10_099_614, 12.38),
        (6, "msa_sppf dynamic_conv orepa", 10_664_190, 10_099_614, 12.38),
        (6, "msa_sppf dynamic_conv orepa rep_head", 11_667_198, 10_928_670, 12.35),
    ],
)
def test_each_ablation_row_has_its_size(classes, parts, built, fused, gflops):
    size = compute_size(
        CandidateSettings(architecture="yolov8n", **dict.fromkeys(parts.split(), True)), classes
    )
    assert (size.parameters, size.fused_parameters) == (built, fused)
    assert size.gflops == gflops
