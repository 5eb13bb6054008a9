"""Schemas and digests of the files that are stored or passed between steps."""
