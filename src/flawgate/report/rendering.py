"""The Jinja environment of the HTML pages."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from flawgate import __version__
from flawgate.report.charts import build_pr_path
from flawgate.report.phrases import format_percent
from flawgate.wording import count, printable


def render_page(template_name: str, **context: object) -> bytes:
    return _ENVIRONMENT.get_template(template_name).render(version=__version__, **context).encode()


def _escape_control_characters(value: object) -> object:
    """HTML escaping keeps control characters, and one of those can reverse the text after it."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value.replace("\n", " "))
    return value


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


_ENVIRONMENT = Environment(
    loader=PackageLoader("flawgate.report"),
    autoescape=True,
    finalize=_escape_control_characters,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(
    count=count,
    duration=_format_duration,
    number="{:,}".format,
    percent=format_percent,
    pr_path=build_pr_path,
)
