"""Filling a template. Everything put into a page is escaped."""

import base64
import hashlib
import json
import math
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

import jinja2

from bids_cnn import __version__
from bids_cnn.bids.files import write_text
from bids_cnn.bids.names import INDEX, NAVIGATION, participant_report, person_of
from bids_cnn.bids.output import is_ours, require_own_page
from bids_cnn.kinds import title_of

_TEMPLATES = Path(__file__).with_name("templates")
VIEWER_SCRIPTS = (_TEMPLATES / "volumes.js", _TEMPLATES / "viewer.js")


def data_uri(content: bytes, media_type: str) -> str:
    """A file's content as an address, so that a page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def svg_uri(svg: str) -> str:
    """A drawing as an address. It is not in base64, since the pictures inside it already are."""
    return "data:image/svg+xml;charset=utf-8," + urllib.parse.quote(svg, safe=" /+=:;,()")


def joined_scripts(*paths: Path) -> str:
    """Some files of JavaScript as one script."""
    return "\n".join(['"use strict";', *(path.read_text(encoding="utf-8") for path in paths)])


def script_hash(script: str) -> str:
    """What lets a page run this one script, and no other that stands in it."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"


def fixed(value: float | None, digits: int = 2) -> str:
    """A number with so many decimals, and a true minus sign."""
    if value is None or math.isnan(value):
        return "n/a"
    return f"{value:z.{digits}f}".replace("-", "\N{MINUS SIGN}")


def percent(value: float | None) -> str:
    """A change in percent, to three figures."""
    if value is None or math.isnan(value):
        return "n/a"
    rounded = float(f"{value:.3g}")
    return f"{rounded:g}%".replace("-", "\N{MINUS SIGN}")


@dataclass(frozen=True)
class Site:
    """The output folder, as one page sees it."""

    root: Path
    prefix: str
    """What leads from the page's folder to the root."""

    @classmethod
    def around(cls, page: Path) -> "Site":
        """That of a page, which is either a study's or in the root."""
        if page.parent.parent.name == NAVIGATION.parent.name:
            return cls(page.parents[2], "../../")
        return cls(page.parent, "")

    @property
    def index(self) -> str:
        """The address of the index; empty for results that were saved outside an output folder."""
        if is_ours(self.root):
            return f"{self.prefix}{INDEX}"
        return ""

    def link(self, name: str) -> str:
        """The address of a person's page, from their id or the name of a scan of theirs; empty if they have none."""
        page = participant_report(person_of(name))
        if name.startswith("sub-") and (self.root / page).exists():
            return self.prefix + urllib.parse.quote(page.as_posix())
        return ""


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader([_TEMPLATES, Path(__file__).parents[1]]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(fixed=fixed, percent=percent, map_name=title_of, script_hash=script_hash)
_ENVIRONMENT.tests["prefixed"] = str.startswith
_ENVIRONMENT.globals.update(
    version=__version__,
    navigation_file=NAVIGATION.as_posix(),
    script=joined_scripts(*VIEWER_SCRIPTS, _TEMPLATES / "tables.js", _TEMPLATES / "site.js"),
)


def render(template: str, **context: object) -> str:
    """Fill a template.

    Args:
        template: A name in ``reporting/templates``, or a path within the package.
        context: The template's variables.
    """
    return _ENVIRONMENT.get_template(template).render(**context)


def write_contents(path: Path, contents: object) -> None:
    """Write plain values for ``loadContents``. They go into a script, since a page on a disk may read no other file."""
    write_text(path, f"document.currentScript.contents = {json.dumps(contents)};\n")


def write_page(path: Path, template: str, **context: object) -> None:
    """Write a page.

    Args:
        path: The HTML file.
        template: As for ``render``. It also gets the ``site``.
        context: The template's variables. A person's page has their id as ``person``.
    """
    site = Site.around(path)
    if site.index and not site.prefix:  # A study's directory keeps a user's files when it is published.
        require_own_page(path)
    write_text(path, render(template, site=site, **context))
