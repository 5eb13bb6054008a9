"""The object store, in a local directory or an S3 bucket, and append-only journals on it."""
