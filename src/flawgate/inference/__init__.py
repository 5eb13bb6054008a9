"""Runs an exported model. Nothing here imports ultralytics, and only `cuda` imports torch."""
