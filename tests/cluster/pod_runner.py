"""Executes a compiled pipeline without a cluster. Each step's own command runs in a bubblewrap sandbox.

The runner reads only the compiled file, and follows the behaviour of Kubeflow's back end:

- A pod has a read-only root, the variables that it declares, and copies of its input artifacts.
- A cache key consists of the command, the parameter values and the identities of the input artifacts.
- A failed step is retried only under an explicit retry policy.
- The exit handler sees the state RUNNING after a pod was killed, and after a cache hit.

Backoff delays, timeouts and resource limits are not applied.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

REPOSITORY = Path(__file__).resolve().parents[2]
DOCKERFILE = (REPOSITORY / "infra/images/pipeline.Dockerfile").read_text()
IMAGE_ENVIRONMENT = dict(re.findall(r"(\w+)=(\S+)", " ".join(re.findall(r"^ENV .*", DOCKERFILE, re.M))))
SYSTEM_DIRECTORIES = ("/bin", "/etc", "/lib", "/lib64", "/sbin", "/sys", "/usr")
CONDITION = re.compile(r"(?P<negation>!\()?inputs\.parameter_values\['(?P<name>[\w-]+)'\] == true\)?")
OUTPUT_FILE = "tmp/kfp_outputs/output_metadata.json"


class Attempt(NamedTuple):
    step: str
    state: str
    """`succeeded`, `failed`, `killed` or `cached`."""
    environment: dict
    log: str


@dataclass
class PodRun:
    remaining_kills: Counter
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    attempts: list[Attempt] = field(default_factory=list)
    outputs: dict[str, dict] = field(default_factory=dict)
    """By step name. A parameter is its value, and an artifact is a list of descriptors."""

    def get_steps(self, state):
        return [attempt.step for attempt in self.attempts if attempt.state == state]

    def get_final_state(self):
        if self.get_steps("failed"):
            return "FAILED"
        return "RUNNING" if self.get_steps("killed") or self.get_steps("cached") else "COMPLETE"

    @property
    def log(self):
        return "\n".join(f"=== {each.step} {each.state}\n{each.log[-3000:]}" for each in self.attempts)


class PodRunner:
    """`secret` is the Kubernetes Secret. `launcher_environment` is what the cluster adds to every pod."""

    def __init__(self, pipeline_file, directory, secret, launcher_environment=()):
        if not shutil.which("bwrap"):
            pytest.skip("the `bwrap` program is not on PATH")
        self._spec, platform = yaml.safe_load_all(pipeline_file.read_text())
        self._pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        self._directory, self._secret, self._cache = directory, secret, {}
        self._launcher_environment = dict(launcher_environment)

    def run_pipeline(self, kills=(), **parameters):
        """`kills` maps a step to the number of its attempts that receive SIGKILL as the step begins."""
        run, root = PodRun(Counter(kills)), self._spec["root"]
        definitions = root["inputDefinitions"]["parameters"]
        defaults = {
            name: each["defaultValue"] for name, each in definitions.items() if "defaultValue" in each
        }
        self._run_dag(run, root["dag"], defaults | parameters)
        return run

    def get_artifact_path(self, artifact):
        return self._directory / artifact["uri"].replace("://", "/")

    def _run_dag(self, run, dag, inputs):
        """Return the DAG's outputs, or None if a task failed."""
        outputs = {}

        def run_once(name):
            if name not in outputs:
                task = dag["tasks"][name]
                upstream = [run_once(dependency) for dependency in task.get("dependentTasks", ())]
                is_exit_task = task.get("triggerPolicy", {}).get("strategy") == "ALL_UPSTREAM_TASKS_COMPLETED"
                is_runnable = is_exit_task or None not in upstream
                outputs[name] = self._run_task(run, name, task, inputs, outputs) if is_runnable else None
            return outputs[name]

        if None in [run_once(name) for name in dag["tasks"]]:
            return None
        return {
            name: outputs[selector["producerSubtask"]][selector["outputArtifactKey"]]
            for name, artifact in dag.get("outputs", {}).get("artifacts", {}).items()
            for selector in artifact["artifactSelectors"]
        }

    def _run_task(self, run, name, task, dag_inputs, task_outputs):
        parameters, artifacts = (
            {
                key: resolve_input(run, source, dag_inputs, task_outputs)
                for key, source in task.get("inputs", {}).get(kind, {}).items()
            }
            for kind in ("parameters", "artifacts")
        )
        if condition := task.get("triggerPolicy", {}).get("condition"):
            match = CONDITION.fullmatch(condition)
            if (parameters[match["name"]] is True) == bool(match["negation"]):
                return {}
        component = self._spec["components"][task["componentRef"]["name"]]
        if "dag" not in component:
            run.outputs[name] = self._run_step(run, name, task, component, parameters, artifacts)
            return run.outputs[name]
        if not (iterator := task.get("parameterIterator")):
            return self._run_dag(run, component["dag"], parameters | artifacts)
        iterations = [
            self._run_dag(run, component["dag"], parameters | artifacts | {iterator["itemInput"]: item})
            for item in parameters[iterator["items"]["inputParameter"]]
        ]
        if None in iterations:
            return None
        return {key: [artifact for each in iterations for artifact in each[key]] for key in iterations[0]}

    def _run_step(self, run, name, task, component, parameters, artifacts):
        cache_key = json.dumps([name, parameters, artifacts], sort_keys=True)
        if task["cachingOptions"].get("enableCache") and cache_key in self._cache:
            run.attempts.append(Attempt(name, "cached", {}, ""))
            return self._cache[cache_key]
        policy = task.get("retryPolicy", {})
        retry_count = policy.get("maxRetryCount", 0) if policy.get("policy") == "POLICY_ALWAYS" else 0
        for _ in range(1 + retry_count):
            with tempfile.TemporaryDirectory(dir=self._directory) as volumes:
                outputs = self._launch_pod(run, name, component, parameters, artifacts, Path(volumes))
            if outputs is not None:
                self._cache[cache_key] = outputs
                return outputs
        return None

    def _launch_pod(self, run, name, component, parameters, artifacts, volumes):
        """Do the launcher's work: download the inputs, run the command, and upload the outputs."""
        label, definitions = component["executorLabel"], component.get("outputDefinitions", {})
        container = self._spec["deploymentSpec"]["executors"][label]["container"]
        output_artifacts = {
            key: [{"uri": f"minio://mlpipeline/{name}/{volumes.name}/{key}", "type": each["artifactType"]}]
            for key, each in definitions.get("artifacts", {}).items()
        }
        for descriptors in artifacts.values():
            for artifact in descriptors:
                path = self.get_artifact_path(artifact)
                copy_files(path, volumes / path.relative_to(self._directory))
        executor_input = {
            "inputs": {"parameterValues": parameters, "artifacts": wrap_artifacts(artifacts)},
            "outputs": {"artifacts": wrap_artifacts(output_artifacts), "outputFile": f"/{OUTPUT_FILE}"},
        }
        arguments = [json.dumps(executor_input) if each == "{{$}}" else each for each in container["args"]]
        environment = self._launcher_environment | {each["name"]: each["value"] for each in container["env"]}
        for source in self._pods[label]["secretAsEnv"]:
            for each in source["keyToEnv"]:
                if each["secretKey"] in self._secret:
                    environment[each["envVar"]] = self._secret[each["secretKey"]]

        user_id = self._pods[label]["securityContext"]["runAsUser"]
        state, log = None, ""
        with start_sandbox([*container["command"], *arguments], volumes, user_id, environment) as process:
            for line in process.stdout:
                log += line
                if line == f"--- flawgate step: {name}\n" and run.remaining_kills[name]:
                    run.remaining_kills[name] -= 1
                    process.kill()
                    state = "killed"
        state = state or ("failed" if process.returncode else "succeeded")
        run.attempts.append(Attempt(name, state, environment, log))
        assert "Traceback" not in log, log
        assert not re.findall(r"^blocked \S+", (volumes / "tmp/network.log").read_text(), re.M)
        if state != "succeeded":
            return None

        reported = json.loads((volumes / OUTPUT_FILE).read_text(), parse_constant=pytest.fail)
        for key, (artifact,) in output_artifacts.items():
            path = self.get_artifact_path(artifact)
            copy_files(volumes / path.relative_to(self._directory), path)
            artifact["metadata"] = reported["artifacts"][key]["artifacts"][0]["metadata"]
        return reported.get("parameterValues", {}) | output_artifacts


def resolve_input(run, source, dag_inputs, task_outputs):
    match source:
        case {"componentInputParameter": name} | {"componentInputArtifact": name}:
            return dag_inputs[name]
        case {"taskOutputParameter": {"producerTask": task, "outputParameterKey": name}} | {
            "taskOutputArtifact": {"producerTask": task, "outputArtifactKey": name}
        }:
            return task_outputs[task][name]
        case {"runtimeValue": {"constant": value}}:
            return run.id if value == "{{$.pipeline_job_uuid}}" else value
        case {"taskFinalStatus": _}:
            return {"state": run.get_final_state()}
    raise NotImplementedError(source)


def wrap_artifacts(artifacts):
    return {key: {"artifacts": descriptors} for key, descriptors in artifacts.items()}


def copy_files(source, target):
    """Copy as an object store does: without empty directories, links or permissions."""
    assert source.exists(), f"The artifact {source} was not written."
    for file in filter(Path.is_file, [source, *source.rglob("*")]):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def find_image_directories(git_directory):
    """Return the host directories that stand for the image: the system, git, Python and flawgate."""
    directories = {*map(Path, (*SYSTEM_DIRECTORIES, sys.prefix, sys.base_prefix)), git_directory.parent}
    directories.add(REPOSITORY)
    interpreter = Path(sys.executable)
    while interpreter.is_symlink():
        interpreter = Path(os.path.normpath(interpreter.parent / interpreter.readlink()))
        directories.add(interpreter.parent)
    directories |= {directory.resolve() for directory in directories}
    return sorted(each for each in directories if each.exists() and directories.isdisjoint(each.parents))


def start_sandbox(command, volumes, user_id, environment):
    """Start `command` with no capabilities. Only /tmp and /minio, which are in `volumes`, are writable.

    A user namespace maps `user_id` to the caller, so the sandbox can read an interpreter wherever it is.
    """
    home, git_directory = IMAGE_ENVIRONMENT["HOME"], Path(shutil.which("git")).resolve().parent
    (volumes / "passwd").write_text(f"flawgate:x:{user_id}:{user_id}::{home}:/bin/sh\n")
    options = ["--unshare-user", "--uid", user_id, "--gid", user_id, "--cap-drop", "ALL"]
    options += ["--unshare-pid", "--as-pid-1", "--unshare-ipc", "--die-with-parent"]
    options += ["--proc", "/proc", "--dev", "/dev"]
    for name in ("tmp", "minio"):
        (volumes / name).mkdir(exist_ok=True)
        options += ["--bind", volumes / name, f"/{name}"]
    for directory in find_image_directories(git_directory):
        options += ["--ro-bind", directory, directory]
    options += ["--ro-bind", volumes / "passwd", "/etc/passwd"]
    options += ["--ro-bind", REPOSITORY / "tests/network_guard.py", "/guard/sitecustomize.py"]
    options += ["--dir", home, "--chdir", home, "--remount-ro", "/"]
    sandbox_environment = {
        "PATH": f"{Path(sys.executable).parent}:{git_directory}:/usr/bin:/bin",
        "PYTHONPATH": "/guard",
        "NETWORK_LOG": "/tmp/network.log",
    }
    return subprocess.Popen(
        [shutil.which("bwrap"), *options, "--", *command],
        env=IMAGE_ENVIRONMENT | sandbox_environment | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
