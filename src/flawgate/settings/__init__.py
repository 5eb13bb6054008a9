"""The settings in params.yaml, one file per section."""
