import sys
from datetime import UTC, datetime

import pytest

from flawgate.components.planning import plan_retrain
from flawgate.components.runs import FinishedRun
from flawgate.sharing.pushing import push_data
from flawgate.steps.shadow import get_shadow_status
from tests.shadow.trials import register_models, write_winning_samples
from tests.sharing.shared import add_images, create_connected_workspace
from tests.support import run

PARAMS = """
candidates: {a: {architecture: yolov8n, start_from: null}}
gate: {false_reject_margin: 0.3}
shadow: {audit_share: 1.0}
"""
STOP_EARLY = (
    "import sys; from flawgate.components.endings import stop_early as c; c.python_func(*sys.argv[1:])"
)


@pytest.mark.end_to_end
def test_a_run_with_nothing_to_train_starts_and_concludes_a_trial_from_the_bucket_alone(bucket, tmp_path):
    workspace = create_connected_workspace(tmp_path, bucket.name, bucket.endpoint, PARAMS)
    add_images(workspace, count=3, seed=1)
    push_data(workspace)
    register_models(registry := workspace.registry, tmp_path)
    last_run = FinishedRun(key="", commit="", finished_at=datetime.now(UTC), verdict="hold", version="2")
    registry.store.write("cluster/last-run.json", last_run.to_bytes())
    plan = plan_retrain("run-1", str(tmp_path / "origin.git"), "main", "", tmp_path / "pod")
    command = [sys.executable, "-c", STOP_EARLY, plan.run.model_dump_json(), plan.data.model_dump_json()]

    run(*command)
    assert get_shadow_status(registry).state == "running"
    write_winning_samples(registry)
    run(*command)
    assert (get_shadow_status(registry).state, registry.get_champion()) == ("promoted", "2")
