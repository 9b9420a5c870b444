"""A report as blocks, written as one self-contained HTML page, as Markdown, and as a file for each figure."""

import base64
import contextlib
import hashlib
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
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
from hyperbench.wording import first_few

log = logging.getLogger(__name__)
_MOST_ROWS = 200
_MOST_FOLDS_NAMED = 12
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


def _unfolded(blocks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The blocks outside folds. Each run of folds becomes one block, which lists their summaries."""
    outside: list[dict[str, Any]] = []
    depth = 0
    for block in blocks:
        if depth == 0 and block["kind"] != "fold":
            outside.append(block)
        elif depth == 0 and outside and outside[-1]["kind"] == "folds":
            outside[-1]["lines"].append(block["text"])
        elif depth == 0:
            outside.append({"kind": "folds", "lines": [block["text"]]})
        depth += {"fold": 1, "end of fold": -1}.get(block["kind"], 0)
    return outside


@dataclass
class Page:
    """All text given to it is plain text.

    vector: show small figures as SVG, which suits a few. sortable: let the reader sort the tables.
    linked: the page points at the PNG files and does not hold them, and no vector file is written, to save space.
    """

    title: str
    vector: bool = False
    output: Output = FOR_SCREEN
    sortable: bool = False
    linked: bool = False
    blocks: list[dict[str, Any]] = field(default_factory=list)
    files: dict[str, Content] = field(default_factory=dict)
    _unfinished: list[tuple[dict[str, Any], Drawing]] = field(default_factory=list)  # figures, with their blocks

    def heading(self, text: str, level: int = 2) -> None:
        self.blocks.append({"kind": "heading", "text": text, "level": level})

    def text(self, text: str) -> None:
        if text:
            self.blocks.append({"kind": "text", "text": text.strip()})

    def bullets(self, lines: Iterable[str], small: bool = False) -> None:
        if kept := list(lines):
            self.blocks.append({"kind": "bullets", "lines": kept, "small": small})

    def verbatim(self, summary: str, text: str) -> None:
        """Folded away, with its lines as they are."""
        with self.details(summary):
            self.blocks.append({"kind": "verbatim", "text": text})

    @contextlib.contextmanager
    def details(self, summary: str, fold: bool = True) -> Iterator[None]:
        """What is added within it is folded away in the HTML, and the Markdown has only the summary.

        Without `fold` it is added as usual, and the summary is not shown.
        """
        start = len(self.blocks)
        self.blocks += [{"kind": "fold", "text": summary}] * fold
        yield
        if fold and len(self.blocks) == start + 1:
            self.blocks.pop()
        elif fold:
            self.blocks.append({"kind": "end of fold"})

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
            stem, (kind, image) = f"figures/{block['name']}", drawn.on_page
            self.files |= {
                f"{stem}.{ending}": drawn.files[ending] for ending in (["png"] if self.linked else drawn.files)
            }
            block["source"] = f"{stem}.png" if self.linked else f"data:{kind};base64,{base64.b64encode(image).decode()}"
            block["width"] = round(drawn.inches[0] * 96)
        if lacking:
            log.warning(style.font_notice(lacking))

    def _markdown_block(self, block: dict[str, Any]) -> str:
        match block["kind"]:
            case "heading":
                return f"{'#' * block['level']} {_markdown(block['text'])}"
            case "bullets":
                return "\n".join(f"- {_markdown(line)}" for line in block["lines"])
            case "folds":
                return _markdown(f"More in report.html: {first_few(block['lines'], _MOST_FOLDS_NAMED, '; ')}.")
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
        # The page's policy lets only a script with this hash run.
        script = _TEMPLATES.get_template("sort.js").render() if self.sortable else ""
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        template = _TEMPLATES.get_template("page.html")
        html = template.render(title=self.title, blocks=self.blocks, linked=self.linked, script=script, digest=digest)
        parts = [f"# {_markdown(self.title)}", *map(self._markdown_block, _unfolded(self.blocks))]
        markdown = "\n\n".join(parts) + "\n"
        return {**self.files, "report.md": markdown.encode(), "report.html": html.encode()}
