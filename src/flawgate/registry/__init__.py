"""Model versions and the champion pointer, in a directory or an S3 bucket."""
