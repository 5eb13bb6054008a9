"""From a hold to the service's swap, with the demo's network on MinIO, BentoML and Label Studio."""

import json
import shutil
import signal

from flawgate import stages
from flawgate.artifacts.candidates import MODEL_DIRECTORY
from flawgate.artifacts.digests import compute_checksum
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.versions import open_dataset
from flawgate.demo.noise import PortableRng
from flawgate.demo.pipes import SIDE_PX, generate_pipe_image
from flawgate.sharing.connecting import connect_bucket
from flawgate.steps.push_batch import push_batch
from flawgate.steps.relabel import pull_labels
from flawgate.steps.shadow import get_shadow_status
from flawgate.workspace.layout import WorkspaceLayout
from tests.pipeline.test_reruns import edit_settings
from tests.registry.publishing import make_judgement, make_lineage, promote_version
from tests.serving.servers import run_server, wait_until
from tests.shadow.trials import find_challengers
from tests.steps.models import variant
from tests.support import SCRIPTS, command_environment, run

DEFECTIVE_COUNT, GOOD_COUNT = 14, 22
CHANGING_KEYS = ("inspection_id", "timestamp")


def prepare_held_candidate(workspace):
    """Make a champion that misses defects, and leave too few unseen test parts for the gate to decide on."""
    dataset = open_dataset(workspace.data)
    test_samples = SplitLists.load(workspace.build / "split.json").get_samples("test", dataset)
    unseen = [s for s in test_samples if s.boxes][:4] + [s for s in test_samples if not s.boxes][:2]
    seen_ids = [sample.id for sample in test_samples if sample not in unseen]
    [champion] = variant(workspace, "insensitive", threshold=0.999, also_seen=seen_ids).evaluated.values()
    model = workspace.registry.register_model(
        champion / MODEL_DIRECTORY, lambda *_: b"", make_lineage("insensitive"), make_judgement("insensitive")
    )
    promote_version(workspace.registry, model.version, by_gate=False)
    name = workspace.registry.get_version("1").lineage.candidate
    [candidate] = variant(workspace, name, threshold=0.3, is_retrained=True).evaluated.values()
    shutil.rmtree(workspace.build / "evaluated" / name)
    shutil.copytree(candidate, workspace.build / "evaluated" / name)


def request_reply(server, content):
    response = server.post(content)
    assert response.status == 200
    return {key: value for key, value in response.json().items() if key not in CHANGING_KEYS}


def test_a_held_candidate_is_shadowed_labelled_promoted_and_served(
    workspace, bucket, label_studio, webhook, tmp_path
):
    connect_bucket(workspace, f"s3://{bucket.name}/line", bucket.endpoint)
    edit_settings(
        workspace,
        gate={"false_reject_margin": 0.5},
        shadow={"cpu_share": 1.0, "idle_priority": False, "audit_share": 1.0},
    )
    workspace = WorkspaceLayout(workspace.root)
    registry = workspace.registry
    prepare_held_candidate(workspace)
    stages.run_gate_stage(workspace)
    publication = stages.run_publish_stage(workspace)
    assert (publication.verdict, publication.version, publication.champion) == ("hold", "3", "2")
    assert get_shadow_status(registry).challenger == "3"

    labels = [["scratch", "crack"]] * DEFECTIVE_COUNT + [[]] * GOOD_COUNT
    parts = [generate_pipe_image(each, PortableRng(20, index)) for index, each in enumerate(labels)]
    ground_truth = {compute_checksum(content): boxes for content, boxes in parts}
    command = [SCRIPTS / "flawgate", "serve", "--workers", "1", "--device", "cpu"]
    with run_server(command, workspace.root, command_environment()) as server:

        def get_evidence():
            return server.request("GET", "/shadow").json()["evidence"]

        expected_reply = request_reply(server, probe := parts[0][0])
        assert (expected_reply["model"], expected_reply["verdict"]) == ("2", "pass")
        wait_until(get_evidence)
        [challenger] = find_challengers(server.pid)
        for signal_number in (signal.SIGSTOP, signal.SIGSEGV, signal.SIGCONT):
            challenger.send_signal(signal_number)
            assert [request_reply(server, probe) for _ in range(5)] == [expected_reply] * 5
        wait_until(lambda: server.request("GET", "/shadow").json()["problem"])
        wait_until(lambda: not server.request("GET", "/shadow").json()["problem"])

        for index, (content, _) in enumerate(parts):
            assert server.post(content, f"?serial=SN{index}").json()["model"] == "2"
        wait_until(lambda: get_evidence()["pending"] == len(parts))
        assert get_evidence()["disagreements"] >= DEFECTIVE_COUNT

        wait_until(lambda: server.request("GET", "/reviews").json()["pending"] == len(parts))
        for item in server.request("GET", "/reviews").json()["items"][-10:]:
            assert item["blind"]
            image = server.request("GET", f"/inspections/{item['inspection_id']}/image?original=true").data
            decision = {"decision": "fail" if ground_truth[compute_checksum(image)] else "pass"}
            assert server.request("POST", f"/reviews/{item['inspection_id']}", json=decision).status == 200
        assert get_shadow_status(registry).evidence.labelled == 10

        settings = workspace.settings.relabel.model_copy(
            update={"budget": len(parts) - 10, "random_share": 0}
        )
        push_batch(workspace.data, settings, registry, tmp_path / "cache")
        tasks = label_studio.tasks()
        assert len({task["data"]["reason"] for task in tasks}) == 1
        for task in tasks:
            assert (task["meta"]["flawgate"]["picked_as"], task["predictions"]) == ("shadow", [])
            label_studio.draw(task, ground_truth[task["meta"]["flawgate"]["image_id"]], SIDE_PX, SIDE_PX)
        # Pulled into a copy, so that the workspace needs no retraining before `publish`.
        data = shutil.copytree(workspace.data, tmp_path / "data")
        assert pull_labels(data, settings, workspace.settings.data, registry).shadow_labels == len(parts) - 10
        status = json.loads(run("flawgate", "shadow", "status", "--json", cwd=workspace.root).stdout)
        assert (status["verdict"], status["evidence"]["pending"], registry.get_champion()) == (
            "promote",
            0,
            "2",
        )

        publication = stages.run_publish_stage(workspace)
        assert (publication.verdict, publication.champion) == ("promote", "3")
        assert "On live parts" in publication.reasons[0]
        assert webhook.events[-1]["champion"] == "3"
        wait_until(lambda: request_reply(server, probe)["model"] == "3")
        assert request_reply(server, probe)["verdict"] == "fail"
        wait_until(lambda: server.request("GET", "/shadow").json()["state"] == "promoted")
        wait_until(lambda: not find_challengers(server.pid))
