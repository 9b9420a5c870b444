"""A report as blocks, written as one self-contained HTML page, as Markdown, and as a file for each figure."""

import base64
import itertools
import logging
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from hyperbench.io.archive import Content
from hyperbench.io.table_text import cells, latex
from hyperbench.report.figures import painters, style
from hyperbench.report.figures.files import Drawable, Drawn, draw
from hyperbench.report.output import FOR_SCREEN, Output

log = logging.getLogger(__name__)
_MOST_ROWS = 200
_TEMPLATES = Environment(
    loader=PackageLoader("hyperbench.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


def _markdown(text: str) -> str:
    """Text that Markdown shows as typed."""
    text = re.sub(r"([\\`*\[\]|$~]|(?<!\w)_|_(?!\w)|(?<=\w):(?=//)|(?<=www)\.)", r"\\\1", " ".join(text.split()))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"^(#|[-+](?= )|\d+(?=[.)] ))", lambda m: f"{m[1]}\\" if m[1].isdigit() else f"\\{m[1]}", text)


def first_of(shown: int, total: int, things: str, file: str = "") -> str:
    """A sentence to append where a list or figure is cut short, and otherwise nothing."""
    whole = f"; see {file}" if file else ""
    return f" These are the first {shown} of {total:,} {things}{whole}." if shown < total else ""


def _header(table: pd.DataFrame) -> list[str]:
    return [str(name).replace("_", " ") if re.fullmatch("[a-z_]+", str(name)) else str(name) for name in table]


class Drawing(NamedTuple):
    """A figure that has been begun."""

    wait: Callable[[], Drawn]


@dataclass
class Page:
    """All text given to it is plain text. With `vector` the page shows small figures as SVG, which suits a few."""

    title: str
    vector: bool = False
    output: Output = FOR_SCREEN
    blocks: list[dict[str, Any]] = field(default_factory=list)
    files: dict[str, Content] = field(default_factory=dict)
    _unfinished: list[tuple[dict[str, Any], Drawing]] = field(default_factory=list)  # figures, with their blocks

    def heading(self, text: str, level: int = 2) -> None:
        self.blocks.append({"kind": "heading", "text": text, "level": level})

    def text(self, text: str) -> None:
        if text:
            self.blocks.append({"kind": "text", "text": text.strip()})

    def bullets(self, lines: Iterable[str]) -> None:
        if kept := list(lines):
            self.blocks.append({"kind": "bullets", "lines": kept})

    def folded(self, summary: str, text: str) -> None:
        self.blocks.append({"kind": "folded", "summary": summary, "text": text})

    def table(self, table: pd.DataFrame, file: str = "the CSV files", most: int = _MOST_ROWS) -> None:
        """Its first rows, with a pointer to the `file` that has all. Its LaTeX file is named for its heading."""
        self.blocks.append({"kind": "table", "header": _header(table), "rows": cells(table.head(most))})
        headings = [block["text"] for block in self.blocks if block["kind"] == "heading"]
        self.latex(headings[-1] if headings else "table", table.head(most))
        self.text(first_of(most, len(table), "rows", file))

    def latex(self, title: str, table: pd.DataFrame) -> None:
        """A file in tables/, if LaTeX is wanted. The page does not show it."""
        if self.output.latex:
            stem = "-".join(re.findall("[a-z0-9]+", title.lower()))[:60].rstrip("-") or "table"
            names = (f"tables/{stem}-{k}.tex" if k > 1 else f"tables/{stem}.tex" for k in itertools.count(1))
            name = next(name for name in names if name not in self.files)
            self.files[name] = latex(table.set_axis(_header(table), axis="columns").reset_index(drop=True)).encode()

    def begin(self, figure: Drawable) -> Drawing:
        """Start to draw a figure, or the one that a function makes, before its place on the page is known."""
        return Drawing(painters.begin(partial(draw, figure, self.output.dpi, self.output.vector, self.vector)))

    def figure(self, name: str, figure: "Drawable | Drawing", caption: str) -> None:
        """A `Figure` must have been made within `style.style()`."""
        self.blocks.append({"kind": "figure", "name": name, "caption": caption})
        self._unfinished.append((self.blocks[-1], figure if isinstance(figure, Drawing) else self.begin(figure)))

    def _finish_figures(self) -> None:
        lacking: set[str] = set()
        while self._unfinished:
            block, drawing = self._unfinished.pop(0)
            drawn = drawing.wait()
            if drawn.dpi < self.output.dpi:
                notice = "A figure of %.0f by %.0f inches is drawn at %d dpi, not %d."
                log.warning(notice, *drawn.inches, drawn.dpi, self.output.dpi)
            if drawn.lacking:
                block["caption"] += f" {style.font_notice(drawn.lacking)}"
                lacking |= drawn.lacking
            self.files |= {f"figures/{block['name']}.{kind}": content for kind, content in drawn.files.items()}
            kind, image = drawn.on_page
            block |= {
                "source": f"data:{kind};base64,{base64.b64encode(image).decode()}",
                "width": round(drawn.inches[0] * 96),
            }
        if lacking:
            log.warning(style.font_notice(lacking))

    def _markdown_block(self, block: dict[str, Any]) -> str:
        match block["kind"]:
            case "heading":
                return f"{'#' * block['level']} {_markdown(block['text'])}"
            case "bullets":
                return "\n".join(f"- {_markdown(line)}" for line in block["lines"])
            case "folded":
                return f"{_markdown(block['summary'])}\n\n{textwrap.indent(block['text'].rstrip(), '    ')}"
            case "table":
                rows = [block["header"], ["---"] * len(block["header"]), *block["rows"]]
                return "\n".join(f"| {' | '.join(map(_markdown, row))} |" for row in rows)
            case "figure":
                return f"![{block['name']}](figures/{block['name']}.png)\n\n{_markdown(block['caption'])}"
            case _:
                return _markdown(block["text"])

    def render(self) -> dict[str, Content]:
        """Every file of the report, by its name in the folder."""
        self._finish_figures()
        html = _TEMPLATES.get_template("page.html").render(title=self.title, blocks=self.blocks)
        markdown = "\n\n".join([f"# {_markdown(self.title)}", *map(self._markdown_block, self.blocks)]) + "\n"
        return {**self.files, "report.md": markdown.encode(), "report.html": html.encode()}
