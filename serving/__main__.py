"""`flawgate serve`, for an environment that has only the service's requirements."""

import sys

from flawgate.errors import FlawgateError
from flawgate.process import configure_logging
from flawgate.serving.command import serve

configure_logging()
try:
    serve(prog_name="python -m flawgate.serving")
except (FlawgateError, OSError) as error:
    sys.exit(f"Error: {error}")
