"""The decorator of every component."""

from kfp import dsl

from flawgate.settings.cluster import ClusterSettings

component = dsl.component(
    base_image=ClusterSettings().image, install_kfp_package=False, artifact_previews=False
)
