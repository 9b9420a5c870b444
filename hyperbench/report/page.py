"""A report as blocks, written as one self-contained HTML page and as Markdown."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from hyperbench.data.values import guard
from hyperbench.report.figures import style

_MOST_ROWS = 200
_TEMPLATES = Environment(
    loader=PackageLoader("hyperbench.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


def cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value):
        return "–"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    return str(value)


def csv(table: pd.DataFrame) -> bytes:
    """No cell, and no column name, is one that a spreadsheet would run."""
    safe = table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool", "boolean"]):
        safe[name] = table[name].map(
            {each: guard(each) if isinstance(each, str) else each for each in table[name].unique()}
        )
    text: str = safe.to_csv(index=False, header=[guard(str(name)) for name in table], lineterminator="\n")
    return text.encode()


def _markdown(text: str) -> str:
    """Text that Markdown shows as typed."""
    text = re.sub(r"([\\`*\[\]|$~]|(?<!\w)_|_(?!\w)|(?<=\w):(?=//)|(?<=www)\.)", r"\\\1", " ".join(text.split()))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"^(#|[-+](?= )|\d+(?=[.)] ))", lambda m: f"{m[1]}\\" if m[1].isdigit() else f"\\{m[1]}", text)


@dataclass
class Page:
    """All text given to it is plain text. `vector` also writes figures as SVG, and shows those in the page."""

    title: str
    vector: bool = False
    blocks: list[dict[str, Any]] = field(default_factory=list)
    files: dict[str, bytes | memoryview] = field(default_factory=dict)

    def heading(self, text: str, level: int = 2) -> None:
        self.blocks.append({"kind": "heading", "text": text, "level": level})

    def text(self, text: str) -> None:
        if text:
            self.blocks.append({"kind": "text", "text": text})

    def bullets(self, lines: Iterable[str]) -> None:
        if kept := list(lines):
            self.blocks.append({"kind": "bullets", "lines": kept})

    def folded(self, summary: str, text: str) -> None:
        self.blocks.append({"kind": "folded", "summary": summary, "text": text})

    def table(self, table: pd.DataFrame, file: str = "the CSV files", most: int = _MOST_ROWS) -> None:
        rows = [[cell(value) for value in row] for row in table.head(most).astype(object).itertuples(index=False)]
        header = [str(name).replace("_", " ") if re.fullmatch("[a-z_]+", str(name)) else str(name) for name in table]
        self.blocks.append({"kind": "table", "header": header, "rows": rows})
        if len(table) > most:
            self.text(f"These are the first {most} of {len(table):,} rows; see {file}.")

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        image = self.files[f"figures/{name}.png"] = style.png(figure)
        if self.vector:
            figure.set_layout_engine("none")  # it is laid out already
            image = self.files[f"figures/{name}.svg"] = style.svg(figure)
        source = f"data:image/{'svg+xml' if self.vector else 'png'};base64,{base64.b64encode(image).decode()}"
        width = round(figure.get_figwidth() * 96)
        self.blocks.append({"kind": "figure", "name": name, "source": source, "width": width, "caption": caption})

    def _markdown_block(self, block: dict[str, Any]) -> str:
        match block["kind"]:
            case "heading":
                return f"{'#' * block['level']} {_markdown(block['text'])}"
            case "bullets":
                return "\n".join(f"- {_markdown(line)}" for line in block["lines"])
            case "folded":
                return (
                    _markdown(block["summary"])
                    + "\n\n"
                    + "\n".join(f"    {line}" for line in block["text"].splitlines())
                )
            case "table":
                rows = [
                    map(_markdown, block["header"]),
                    ["---"] * len(block["header"]),
                    *(map(_markdown, row) for row in block["rows"]),
                ]
                return "\n".join(f"| {' | '.join(row)} |" for row in rows)
            case "figure":
                return f"![{block['name']}](figures/{block['name']}.png)\n\n{_markdown(block['caption'])}"
            case _:
                return _markdown(block["text"])

    def render(self) -> dict[str, bytes | memoryview]:
        """Every file of the report, by its name in the folder."""
        html = _TEMPLATES.get_template("page.html").render(title=self.title, blocks=self.blocks)
        markdown = "\n\n".join([f"# {_markdown(self.title)}", *map(self._markdown_block, self.blocks)]) + "\n"
        return {**self.files, "report.md": markdown.encode(), "report.html": html.encode()}
