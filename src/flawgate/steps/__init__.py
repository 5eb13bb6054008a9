"""The pipeline's steps: each one typed function from input paths and settings to output paths."""
