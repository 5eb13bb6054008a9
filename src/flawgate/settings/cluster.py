"""Kubeflow's address and the pods' configuration. Read when a pipeline is compiled, not when it runs."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from flawgate import __version__
from flawgate.settings.section import Section
from flawgate.settings.store import Endpoint

KubernetesName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", max_length=253)]
MemoryQuantity = Annotated[str, Field(pattern=r"^[1-9][0-9]*[MG]i$")]
Hours = Annotated[int, Field(ge=1, le=24 * 365)]


class ClusterSettings(Section):
    host: Annotated[str, Field(pattern=r"^https?://[^@\s]+$")] | None = None
    """Kubeflow Pipelines' URL."""
    namespace: KubernetesName | None = None
    """The profile's namespace, on a multi-user Kubeflow."""
    service_account: KubernetesName | None = None

    git_url: str | None = None
    """The URL of the workspace's repository for pods. The default is the git remote's URL."""
    store_endpoint: Endpoint | None = None
    """The S3 server's URL for pods, if it differs from `store.endpoint`."""

    image: Annotated[str, Field(pattern=r"^[\w][\w./:@-]*$")] = f"localhost/flawgate-pipeline:{__version__}"
    image_pull_secret: KubernetesName | None = None
    secret: KubernetesName = "flawgate"
    gpu: bool = False
    """Whether training gets an NVIDIA GPU."""
    cpus: Annotated[int, Field(ge=1, le=256)] = 4
    memory: MemoryQuantity = "8Gi"
    shared_memory: MemoryQuantity = "2Gi"
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    candidates_at_once: Annotated[int, Field(ge=1, le=64)] = 2

    step_timeout_hours: Hours = 4
    """The timeout of one attempt at a step other than `train`."""
    train_timeout_hours: Hours = 24
    run_timeout_hours: Hours = 72
    """The deadline of a whole run, which includes retries and the time that pods wait for a node."""

    @model_validator(mode="after")
    def _check_timeouts(self) -> Self:
        if self.run_timeout_hours < (hours := max(self.step_timeout_hours, self.train_timeout_hours)):
            raise ValueError(
                f"run_timeout_hours must be at least {hours}, the longest timeout of a step, "
                f"got {self.run_timeout_hours}"
            )
        return self
