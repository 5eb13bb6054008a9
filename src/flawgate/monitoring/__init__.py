"""Observers of inspection results: metrics, drift detection and frame capture."""
