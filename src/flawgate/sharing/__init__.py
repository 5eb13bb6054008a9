"""A workspace shared through git and a bucket."""
