import shutil
import sys
import zipfile
from pathlib import Path

from tests.support import run

CHECKOUT = Path(__file__).parents[1]


def test_the_wheel_holds_all_of_the_package_under_one_name(tmp_path):
    clutter = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for directory in ("src", "components", "pipelines", "serving"):
        shutil.copytree(CHECKOUT / directory, tmp_path / directory, symlinks=True, ignore=clutter)
    for file in ("pyproject.toml", "README.md", "LICENSE", "dvc.yaml"):
        shutil.copy(CHECKOUT / file, tmp_path)
    run(
        sys.executable,
        "-c",
        "from setuptools.build_meta import build_wheel; build_wheel('dist')",
        cwd=tmp_path,
    )

    (wheel,) = (tmp_path / "dist").iterdir()
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    package = shutil.copytree(tmp_path / "src/flawgate", tmp_path / "expected/flawgate", ignore=clutter)
    expected = {path.relative_to(package.parent).as_posix() for path in package.rglob("*") if path.is_file()}
    assert packed == {name for name in expected if not name.endswith(".in")}
