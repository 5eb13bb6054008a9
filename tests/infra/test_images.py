"""infra/images/build.sh tests the images themselves, and is too slow for the suite."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def test_every_symlink_target_of_the_package_is_in_the_build_context():
    allowed = {
        line[1:] for line in (CHECKOUT / ".dockerignore").read_text().splitlines() if line.startswith("!")
    }
    links = [path for path in (CHECKOUT / "src").rglob("*") if path.is_symlink()]
    targets = {link.resolve().relative_to(CHECKOUT).parts[0] for link in links}
    assert "dvc.yaml" in targets
    assert targets <= allowed
