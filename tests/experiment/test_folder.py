"""A folder holds the old result or the new one, whole, wherever its writer stops."""

import errno
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hyperbench
from hyperbench import Refusal
from hyperbench.io import archive
from hyperbench.io.folder import OutputFolder, recover
from support import ROOT

OLD = {"fit.npz": b"old fit", "gone.csv": b"old table", "figures/a.png": b"old figure"}
NEW = {"fit.npz": b"new fit", "added.csv": b"new table", "figures/a.png": b"new figure"}
THEIRS = {"notes.txt": b"theirs", "figures/theirs.png": b"theirs too"}
WRITES = ("fsync", "replace", "symlink", "unlink", "mkdir", "rmdir")

# Forks a writer for each step in turn, which dies by SIGKILL there. A process with threads could not fork safely.
KILLER = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from hyperbench.io.folder import OutputFolder

root, files, names = Path(sys.argv[1]), eval(sys.argv[2]), sys.argv[3:]
for step in itertools.count():
    folder = OutputFolder(shutil.copytree(root / "start", root / f"killed-{step:03}"), "a fit")
    if os.fork() == 0:
        calls = itertools.count()
        def deadly(real):
            return lambda *a, **k: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == step else real(*a, **k)
        for name in names:
            setattr(os, name, deadly(getattr(os, name)))
        with folder.locked():
            folder.publish(files)
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
"""


def publish(path, files):
    folder = OutputFolder(path, "a fit")
    with folder.locked():
        folder.publish(files)


def seen(path):
    """What a reader finds, less the store."""
    files = {each.relative_to(path).as_posix(): each for each in path.rglob("*") if each.is_file()}
    return {name: each.read_bytes() for name, each in files.items() if not name.startswith((".hyperbench", "store"))}


def is_tidy(path):
    ledger = json.loads((path / ".hyperbench/files.json").read_text())["files"]
    ordinary = not any(each.is_symlink() for each in path.rglob("*")) and not (path / ".hyperbench/change").exists()
    return ordinary and set(ledger) == seen(path).keys() - THEIRS.keys()


def start(path, files=OLD):
    publish(path, files)
    (path / "figures").mkdir(exist_ok=True)
    for name, content in THEIRS.items():
        (path / name).write_bytes(content)
    return path


def before_each_write(patch, action):
    def hooked(real):
        return lambda *arguments, **options: (action(), real(*arguments, **options))[1]

    for name in WRITES:
        patch.setattr(os, name, hooked(getattr(os, name)))


def no_links(*_):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_failing_at_every_write_in_turn(error, links, tmp_path, monkeypatch):
    if not links:
        monkeypatch.setattr(os, "symlink", no_links)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    outcomes = []
    for step in itertools.count():
        path, calls = start(tmp_path / str(step)), itertools.count()
        inodes = [(path / name).stat().st_ino for name in THEIRS]

        def fail(calls=calls, step=step):
            if next(calls) == step:
                raise error

        folder = OutputFolder(path, "a fit")
        with folder.locked(), monkeypatch.context() as patch:
            before_each_write(patch, fail)
            try:
                folder.publish(NEW)
            except type(error):
                outcomes.append(seen(path))
        assert seen(path) in (OLD | THEIRS, NEW | THEIRS) and is_tidy(path)
        assert inodes == [(path / name).stat().st_ino for name in THEIRS]
        if next(calls) <= step:
            break
    assert outcomes[0] == OLD | THEIRS and outcomes[-1] == NEW | THEIRS


@pytest.mark.parametrize("old", [OLD, {}], ids=["again", "first"])
def test_sigkill_at_every_write_in_turn(old, tmp_path):
    start(tmp_path / "start", old)
    subprocess.run([sys.executable, "-c", KILLER, tmp_path, repr(NEW), *WRITES], check=True)
    folders = sorted(tmp_path.glob("killed-*"))
    outcomes = [seen(path) for path in folders]
    assert [each for each, _ in itertools.groupby(outcomes)] == [old | THEIRS, NEW | THEIRS]
    for path, outcome in zip(folders, outcomes, strict=True):
        moved = path.rename(tmp_path / f"moved-{path.name}")
        recover(moved)
        assert seen(moved) == outcome and is_tidy(moved)


def test_without_links_old_and_new_are_never_seen_together(tmp_path, monkeypatch):
    path, views = start(tmp_path), []
    monkeypatch.setattr(os, "symlink", no_links)
    before_each_write(monkeypatch, lambda: views.append(seen(path).items()))
    publish(path, NEW)
    assert all(view <= (OLD | THEIRS).items() or view <= (NEW | THEIRS).items() for view in views)
    assert views and seen(path) == NEW | THEIRS


@pytest.mark.usefixtures("blank_figures")
def test_a_refit_and_a_report_are_whole_at_every_moment(tmp_path, monkeypatch):
    fit, report = tmp_path / "fit", shutil.copytree(ROOT / "tests/experiment/format-1", tmp_path / "report")
    start(fit)
    for name in ("runs.csv", "report.html"):
        (report / name).write_text("old")
    result = hyperbench.fit(["10", "01"], "uniform")
    for path, write in ((fit, lambda: hyperbench.write_fit(result, fit)), (report, lambda: hyperbench.rebuild(report))):
        old, views = seen(path), []
        with monkeypatch.context() as patch:
            before_each_write(patch, lambda path=path, views=views: views.append(hash(frozenset(seen(path).items()))))
            write()
        assert set(views) == {hash(frozenset(each.items())) for each in (old, seen(path))} and old != seen(path)
        assert is_tidy(path)


def test_a_committed_report_can_be_replaced(tmp_path):
    path = shutil.copytree(ROOT / "reports/quick", tmp_path / "quick", ignore=shutil.ignore_patterns("store"))
    folder = OutputFolder(path, json.loads((path / ".hyperbench/files.json").read_text())["contents"])
    with folder.locked():
        folder.publish(NEW)
    assert seen(path) == NEW


@pytest.mark.slow
def test_a_flipped_bit_is_refused_or_harmless(tmp_path):
    archive.encode({"a": 1}, {"first": np.arange(3.0), "large": np.zeros(600), "last": np.eye(2)})(file := io.BytesIO())
    content = file.getvalue()
    path, n_refused = tmp_path / "fit.npz", 0
    path.write_bytes(content)
    header, arrays = archive.read(path)
    zeros = content.index(bytes(4800))
    with path.open("r+b", buffering=0) as file:
        for place, bit in itertools.product([*range(zeros + 1), *range(zeros + 4799, len(content))], range(8)):
            os.pwrite(file.fileno(), bytes([content[place] ^ 1 << bit]), place)
            try:
                found = archive.read(path)
                assert found[0] == header and found[1].keys() == arrays.keys()
                assert all(np.array_equal(found[1][name], each) for name, each in arrays.items())
            except archive.Damaged as error:
                n_refused += "is damaged" in str(error)
            os.pwrite(file.fileno(), content[place : place + 1], place)
    assert n_refused > 5000


@pytest.mark.parametrize("text", ["{}", "[]", "null", "", '{"format_version": 1}', '{"format_version": "1"}'])
def test_a_damaged_manifest_is_named(text, tmp_path):
    path = shutil.copytree(ROOT / "tests/experiment/format-1", tmp_path / "old")
    Path(path, "store/manifest.json").write_text(text)
    with pytest.raises(Refusal, match=r"manifest\.json is damaged"):
        hyperbench.rebuild(path)


def test_a_merge_and_its_store_are_whole_at_every_moment(tmp_path, monkeypatch):
    monkeypatch.setattr("hyperbench.report.page.Page.figure", lambda *_: None)
    first, second = ROOT / "tests/experiment/format-1", ROOT / "tests/stored/format-1/experiment"

    def view():
        files = [path for path in tmp_path.rglob("*") if ".hyperbench" not in path.parts and path.is_file()]
        return hash(frozenset((path, path.read_bytes()) for path in files))

    hyperbench.merge([first], tmp_path)
    old, views = view(), []
    with monkeypatch.context() as patch:
        before_each_write(patch, lambda: views.append(view()))
        merged = hyperbench.merge([second], tmp_path)
    assert [moment for moment, _ in itertools.groupby(views)] == [old, view()]
    assert is_tidy(tmp_path) and not (tmp_path / ".hyperbench/staged").exists()
    assert len(hyperbench.rebuild(tmp_path).runs) == len(merged.runs) == 6
