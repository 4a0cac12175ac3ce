"""One self-contained HTML page, and its parts. It has no script, and its policy lets it load nothing."""

import base64
import logging
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from string.templatelib import Template

from kbof_jax.core.files import write_atomically

log = logging.getLogger(__name__)

REPORT_FILE = "report.html"

_BEGINNING = '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="generator" content="kbof-jax">\n'
_STYLE = Path(__file__).with_name("page.css")


class Html(str):
    """Markup, which `html` leaves as it is."""


def html(template: Template) -> Html:
    """Every value becomes text, unless it is `Html` or a list of that."""
    parts = []
    for part in template:
        if isinstance(part, str):
            parts.append(part)
        else:
            values = part.value if isinstance(part.value, list) else [part.value]
            parts += [own if isinstance(own, Html) else escape(format(own, part.format_spec)) for own in values]
    return Html("".join(parts))


def write_page(folder: Path, title: str, sections: Iterable[Html]) -> Path | None:
    """Returns its path, or None where someone else's file is in the way."""
    path = folder / REPORT_FILE
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_BEGINNING)) != _BEGINNING.encode():
                log.warning(f"{path} was not written by kbof, so it is kept, and there is no report.")
                return None
    page = html(t"""{Html(_BEGINNING)}<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{Html(_STYLE.read_text())}</style>
<main><h1>{title}</h1>{list(sections)}</main>
""")
    write_atomically(path, page.encode(errors="backslashreplace"), durable=False)
    return path


def section(title: str, explanation: str, *content: Html) -> Html:
    return html(t"<section><h2>{title}</h2><p>{explanation}</p>{list(content)}</section>\n")


def facts(rows: Iterable[tuple[str, object]]) -> Html:
    items = [html(t"<dt>{name}</dt><dd>{str(value)}</dd>") for name, value in rows]
    return html(t"<dl>{items}</dl>")


def notes(lines: Sequence[str]) -> Html:
    return html(t'<ul class="notes">{[html(t"<li>{line}</li>") for line in lines]}</ul>') if lines else Html()


def picture(jpeg: bytes, caption: str) -> Html:
    source = Html(base64.b64encode(jpeg).decode())
    image = html(t'<img alt="{caption}" src="data:image/jpeg;base64,{source}">')
    return html(t"<figure>{image}<figcaption>{caption}</figcaption></figure>")


def grid(kind: str, items: list[Html]) -> Html:
    return html(t'<div class="{kind}">{items}</div>')
