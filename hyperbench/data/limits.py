"""How much input is accepted. docs/data-formats.md states the same numbers."""

from pathlib import Path

from hyperbench.errors import Refusal

FILE_BYTES = 1_000_000_000
RECORDS = 5_000_000
TRAITS = 2_000
COLUMNS = TRAITS + 100
CELLS = 250_000_000
TREE_BYTES = 200_000_000
TIPS = 1_000_000  # over all the trees of a file
TREES = 1_000


def check(source: object, amount: int, limit: int, noun: str) -> None:
    if amount > limit:
        raise Refusal(f"{source}: {amount:,} {noun} is past the limit of {limit:,}. Use a part of the data.")


def check_shape(source: object, n_rows: int, n_traits: int) -> None:
    check(source, n_rows, RECORDS, "records")
    check(source, n_traits, TRAITS, "traits")
    check(source, n_rows * n_traits, CELLS, "values")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        check(path, path.stat().st_size, limit, "bytes")
        with path.open("rb") as file:
            content = file.read(limit + 1 if not path.is_file() else -1)
    except OSError as error:
        raise Refusal(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    check(path, len(content), limit, "bytes")
    return content


def read_text(path: Path, limit: int) -> str:
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8 ('CSV UTF-8').") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
