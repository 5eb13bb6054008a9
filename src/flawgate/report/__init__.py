"""The report of a run: an HTML page, a Markdown summary, and the webhook."""
