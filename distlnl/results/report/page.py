"""From a template to one self-contained file."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from distlnl.storage import Location

NAME = "report.html"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment


def write_page(folder: Location, template: str, **values: Any) -> Location:
    """The page's policy lets no script run but ours, and lets nothing be fetched."""
    assets = files(__package__) / "assets"
    script = "".join((assets / name).read_text("utf-8") for name in ("decisions.js", "review.js"))
    page = _environment().get_template(template)
    text = page.render(
        name=folder.name,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    )
    (folder / NAME).write(text.encode(errors="replace"))
    return folder / NAME
