"""Configures a step's pod: the image, resources, retries, timeouts, and only the secrets that it uses."""

from collections.abc import Sequence
from typing import Literal

from kfp import kubernetes
from kfp.dsl import PipelineConfig, PipelineTask

from flawgate.components.step_context import STORE_VARIABLE_ALIASES
from flawgate.report.webhook import WEBHOOK_URL_VARIABLE
from flawgate.settings.cluster import ClusterSettings

STORE_KEYS = tuple(STORE_VARIABLE_ALIASES)
GIT_KEYS = ("GIT_USERNAME", "GIT_PASSWORD")
HUB_KEYS = ("HF_ENDPOINT", "HF_TOKEN")
LABEL_STUDIO_KEYS = ("LABEL_STUDIO_URL", "LABEL_STUDIO_API_KEY")

PodSize = Literal["small", "large", "training"]

_GPU_RESOURCE = "nvidia.com/gpu"
_USER_ID = 10001  # as in infra/images
_HOUR_SECONDS = 3600


class TaskOptions:
    """The options for kfp's local runner, which has no pods and attempts each step once."""

    parallelism = 1
    pipeline_config: PipelineConfig | None = None

    def apply(
        self, task: PipelineTask, secret_keys: Sequence[str] = (), *, cached: bool, size: PodSize = "large"
    ) -> PipelineTask:
        return task.set_caching_options(cached)


class PodOptions(TaskOptions):
    """The options for a cluster."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self._run_timeout_seconds = settings.run_timeout_hours * _HOUR_SECONDS
        self.parallelism = settings.candidates_at_once
        # A pod's own timeout starts on its node. Only this deadline ends a pod that is never scheduled,
        # which would block every later run of the schedule. The exit handler is exempt from it.
        self.pipeline_config = PipelineConfig(active_deadline_seconds=self._run_timeout_seconds)

    def apply(
        self, task: PipelineTask, secret_keys: Sequence[str] = (), *, cached: bool, size: PodSize = "large"
    ) -> PipelineTask:
        settings = self._settings
        cpus, memory, timeout_hours = {
            "small": (1, "512Mi", 1),
            "large": (settings.cpus, settings.memory, settings.step_timeout_hours),
            "training": (settings.cpus, settings.memory, settings.train_timeout_hours),
        }[size]
        task.set_container_image(settings.image)
        task.set_cpu_request(str(cpus)).set_memory_request(memory).set_memory_limit(memory)
        task.set_env_variable("OMP_NUM_THREADS", str(cpus))  # PyTorch's default is the node's core count
        # By default, Kubeflow retries neither a non-zero exit nor a killed pod, and nothing after one hour.
        task.set_retry(
            settings.retries,
            backoff_duration="60s",
            backoff_factor=4,
            backoff_max_duration=f"{self._run_timeout_seconds}s",
            policy="Always",
        )
        kubernetes.set_timeout(task, timeout_hours * _HOUR_SECONDS)
        # A missing required key would leave the pod pending. With optional keys, the step reports it.
        variables = {
            key: STORE_VARIABLE_ALIASES.get(key, key) for key in (*secret_keys, WEBHOOK_URL_VARIABLE)
        }
        kubernetes.use_secret_as_env(task, settings.secret, variables, optional=True)
        kubernetes.set_security_context(task, run_as_user=_USER_ID, run_as_non_root=True)
        if settings.image_pull_secret:
            kubernetes.set_image_pull_secrets(task, [settings.image_pull_secret])
        if size == "training":
            # PyTorch's data loaders pass batches through /dev/shm, which is 64 MB in a container.
            kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", "Memory", settings.shared_memory)
            if settings.gpu:
                task.set_accelerator_type(_GPU_RESOURCE).set_accelerator_limit(1)
                kubernetes.add_toleration(task, _GPU_RESOURCE, "Exists", effect="NoSchedule")
        return super().apply(task, cached=cached)
