"""A report as one HTML page, with no script and nothing to fetch."""

import base64
import html
from collections.abc import Iterator, Sequence

from kapso_cost.campaign.model.campaign import Campaign
from kapso_cost.cli.report.plots import plots
from kapso_cost.cli.report.sections import NUMBERS, Section
from kapso_cost.contract.text import one_line, printable

_COLOURED = {"added": ("+", "added "), "deleted": ("-", "deleted ")}
_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Campaign report</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2530; background: #fff;
       max-width: 46rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin: 2.2rem 0 .6rem; border-bottom: 1px solid #d5dbe1 }
p { margin: .3rem 0 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .5rem 1.4rem;
     align-items: baseline; margin: 1rem 0 }
dt, .aside { color: #56626f }
dd { margin: 0 }
.lead { font-size: 1.15rem; font-weight: 600; line-height: 1.3 }
pre { font-size: 13px; background: #f4f6f8; padding: .6rem; white-space: pre-wrap }
.added { color: #116329 }
.deleted { color: #b3261e }
.scroll { overflow-x: auto }
img { display: block; width: 100%; margin: 1rem 0 }
table { border-collapse: collapse; margin: .8rem 0; overflow-wrap: normal }
th, td { text-align: left; padding: .15rem 1.4rem .15rem 0; border-bottom: 1px solid #e8ecf0 }
th:last-child, td:last-child { padding-right: 0 }
.number { text-align: right; font-variant-numeric: tabular-nums }
@media (max-width: 32rem) {
  dl { display: block }
  dd { margin-bottom: .6rem }
  table { font-size: 13px }
  th, td { padding-right: .6rem }
}
</style>
"""


def page(sections: Sequence[Section], campaign: Campaign, other: Campaign | None) -> str:
    lines = [_HEAD]
    for section in sections:
        lines.append(f"<h2>{_text(section.title)}</h2>")
        lines += _facts(section.facts) if section.facts else []
        kind = ' class="aside"' if section.facts else ""
        lines += [f"<p{kind}>{_text(paragraph)}</p>" for paragraph in section.paragraphs]
        for listing in section.listings:
            lines.append("<pre>" + "\n".join(map(_listed, listing)) + "</pre>")
        lines += _table(section) if section.rows else []
        for description, svg in plots(section.key, campaign, other):
            source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
            lines.append(f'<img alt="{_text(description)}" src="{source}">')
    return "\n".join([*lines, "</html>\n"])


def _facts(facts: Sequence[tuple[str, str]]) -> Iterator[str]:
    yield "<dl>"
    for label, text in facts:
        kind = ' class="lead"' if label == "Saving" else ""
        yield f"<dt>{_text(label)}</dt><dd{kind}>{_text(text)}</dd>"
    yield "</dl>"


def _listed(line: str) -> str:
    text = html.escape(printable(line))
    kind = next((kind for kind, starts in _COLOURED.items() if line.startswith(starts)), None)
    return f'<span class="{kind}">{text}</span>' if kind else text


def _table(section: Section) -> Iterator[str]:
    styles = [' class="number"' if name in NUMBERS else "" for name in section.header]
    yield '<div class="scroll"><table>'
    for tag, row in [("th", section.header), *(("td", row) for row in section.rows)]:
        cells = zip(styles, map(_text, row), strict=True)
        yield f"<tr>{''.join(f'<{tag}{style}>{cell}</{tag}>' for style, cell in cells)}</tr>"
    yield "</table></div>"


def _text(text: str) -> str:
    return html.escape(one_line(text))
