"""Running the pipelines on Kubeflow."""
