import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from flawgate import __version__

COMPOSE_DIRECTORY = Path(__file__).parents[2] / "infra/compose"
REQUIRED_VARIABLES = re.findall(r"^(\w+)=$", (COMPOSE_DIRECTORY / "example.env").read_text(), re.MULTILINE)

pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on PATH")


def resolve_config(variable_names):
    return subprocess.run(
        ["docker-compose", "--env-file", "example.env", "config", "--format", "json"],
        cwd=COMPOSE_DIRECTORY,
        env={"PATH": os.environ["PATH"], **dict.fromkeys(variable_names, "filled-in")},
        capture_output=True,
        text=True,
    )


def test_the_filled_in_example_is_valid_and_listens_on_loopback():
    result = resolve_config(REQUIRED_VARIABLES)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    hosts = {name: [port["host_ip"] for port in service["ports"]] for name, service in services.items()}
    assert hosts == dict.fromkeys(["minio", "label-studio", "postgres", "service"], ["127.0.0.1"])  # noqa: RUF024
    assert services["service"]["image"] == f"localhost/flawgate-serving:{__version__}"


def test_the_service_logs_to_the_database_on_its_volume():
    services = json.loads(resolve_config(REQUIRED_VARIABLES).stdout)["services"]
    client, server = services["service"]["environment"], services["postgres"]["environment"]
    assert client["FLAWGATE_LOG_URL"] == "postgresql://{0}@postgres/{0}".format(server["POSTGRES_USER"])
    assert client["PGPASSWORD"] == server["POSTGRES_PASSWORD"]
    assert [volume["target"] for volume in services["postgres"]["volumes"]] == ["/var/lib/postgresql"]


def test_the_object_store_is_a_pinned_release_on_the_volume_of_existing_installations():
    config = json.loads(resolve_config(REQUIRED_VARIABLES).stdout)
    service = config["services"]["minio"]
    assert re.fullmatch(r"pgsty/silo:RELEASE\.\d{4}-\d\d-\d\dT00-00-00Z", service["image"])
    assert service["command"] == ["server", "/data"]
    volumes = [
        (config["volumes"][volume["source"]]["name"], volume["target"]) for volume in service["volumes"]
    ]
    assert volumes == [("flawgate_minio", "/data")]


@pytest.mark.parametrize("name", REQUIRED_VARIABLES)
def test_no_password_or_key_has_a_default(name):
    result = resolve_config(set(REQUIRED_VARIABLES) - {name})
    assert (result.returncode != 0, name in result.stderr) == (True, True)
