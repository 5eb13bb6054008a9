"""Kubeflow pipelines: the graphs of components, and the configuration of their pods."""
