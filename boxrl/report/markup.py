"""HTML in which every string is text, unless this module made it."""

from collections.abc import Iterable, Sequence
from html import escape

from boxrl.version import __version__

STYLE = """
.boxrl{--line:#8884;--soft:#8882;--violated:#d1342f;--holds:#1a8a4a;--unknown:#b07800;--error:#9256d9;
--attained:#2f7bd1;font:15px/1.5 system-ui,sans-serif;text-align:left}
.boxrl h1{font-size:1.6em;margin:.4em 0}.boxrl h2{font-size:1.15em;margin:1.6em 0 .4em}
.boxrl p{margin:.4em 0;overflow-wrap:anywhere}.boxrl .note{opacity:.75;font-size:.9em}
.boxrl table{border-collapse:collapse;font-variant-numeric:tabular-nums}.boxrl .wide{overflow-x:auto}
.boxrl th,.boxrl td{padding:.25em 1.1em .25em 0;text-align:left;border-bottom:1px solid var(--line)}
.boxrl td{white-space:nowrap}.boxrl td.words{white-space:pre-wrap;overflow-wrap:anywhere;min-width:11em}
.boxrl th button{all:unset;cursor:pointer;white-space:nowrap}.boxrl th button:focus-visible{outline:auto}
.boxrl th[aria-sort=ascending] button:after{content:" \\25b2"}
.boxrl th[aria-sort=descending] button:after{content:" \\25bc"}
.boxrl .violated{color:var(--violated)}.boxrl .holds{color:var(--holds)}.boxrl .error{color:var(--error)}
.boxrl .unknown,.boxrl .likely-holds{color:var(--unknown)}.boxrl a{color:var(--attained)}
.boxrl svg{vertical-align:middle}.boxrl svg text{fill:currentColor;font-size:12px}
.boxrl .chart{width:100%;max-width:760px}.boxrl .grid{stroke:var(--line)}
.boxrl .curve{fill:none;stroke:currentColor;stroke-width:2}
.boxrl .outer{fill:var(--soft);stroke:#888}.boxrl .inner{fill:var(--attained)}
.boxrl .bad{fill:var(--violated);opacity:.18}.boxrl .limit{stroke:var(--violated);stroke-width:2}
.boxrl .point{fill:currentColor;stroke:#fff;stroke-width:1.5}.boxrl .proved{fill:var(--holds)}
.boxrl figure{display:inline-block;margin:.4em 1.2em .4em 0;width:224px;vertical-align:top}
.boxrl figure img{width:224px;max-height:448px;image-rendering:pixelated;outline:1px solid var(--line)}
"""
_PAGE_STYLE = ":root{color-scheme:light dark}body{max-width:1180px;margin:2em auto;padding:0 1em}"


class Markup(str):
    """HTML that is safe as it stands."""


Content = str | Iterable["Content"] | None


def joined(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):  # a file's name may hold bytes that are no characters
        return Markup(escape(content.encode(errors="replace").decode()))
    return Markup("".join(map(joined, content or ())))


def tag(name: str, *content: Content, **attributes: object) -> Markup:
    """An element. `class_` spells class, and `data_value` data-value; None leaves an attribute out."""
    spelt = "".join(_attribute(key, value) for key, value in attributes.items() if value is not None)
    return Markup(f"<{name}{spelt}>" + ("" if name in ("img", "meta") else f"{joined(content)}</{name}>"))


def table(headings: Sequence[Content], rows: Iterable[Sequence[Content]]) -> Markup:
    """A cell is content, or a `td` of its own."""
    body = (tag("tr", (cell if _is_cell(cell) else tag("td", cell) for cell in row)) for row in rows)
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    return tag("div", tag("table", head, tag("tbody", body)), class_="wide")


def note(*content: Content) -> Markup:
    return tag("p", content, class_="note")


def fragment(*content: Content) -> str:
    """For a notebook's cell."""
    return tag("div", tag("style", Markup(STYLE)), content, class_="boxrl")


def page(title: str, *content: Content, script: str = "") -> bytes:
    """A whole page, which the browser lets load nothing and run only `script`."""
    from base64 import b64encode
    from hashlib import sha256

    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src "
    policy += f"'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'"
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", Markup(_PAGE_STYLE + STYLE)),
    )
    ending = note(f"boxrl {__version__}"), tag("script", Markup(script)) if script else None
    body = tag("body", content, ending, class_="boxrl")
    return f"<!doctype html>\n{tag('html', tag('head', head), body, lang='en')}\n".encode()


def _attribute(key: str, value: object) -> str:
    text = joined(f"{value:.1f}" if isinstance(value, float) else str(value))
    return f' {key.rstrip("_").replace("_", "-")}="{text}"'


def _is_cell(content: Content) -> bool:
    return isinstance(content, Markup) and content.startswith("<td")
