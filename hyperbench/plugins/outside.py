"""Running another program as a method: an argument list, no shell, a scratch folder and a time-out."""

import contextlib
import hashlib
import shutil
import subprocess
import tempfile
import time
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import psutil
from pydantic import Field

from hyperbench.data.records import Records
from hyperbench.plugins.contracts import Context, Estimate, Method


class OutsideMethod(Method):
    """Subclasses write the program's input, and read its output, in a folder that is then removed."""

    max_seconds: float = Field(3600, gt=0, description="the program is stopped after this long")

    @abstractmethod
    def program(self) -> Sequence[str]:
        """The program and its fixed arguments. Empty if the user has named none."""

    @abstractmethod
    def prepare(self, records: Records, context: Context, folder: Path) -> Sequence[str]:
        """Write the input, and return any further arguments."""

    @abstractmethod
    def collect(self, records: Records, folder: Path) -> Estimate: ...

    def _command(self) -> list[str]:
        """With files made absolute, since the program runs in the scratch folder."""
        name, *arguments = self.program()
        files = [str(Path(argument).absolute()) if Path(argument).is_file() else argument for argument in arguments]
        return [str(Path(shutil.which(name) or name).absolute()), *files]

    def unavailable(self) -> str | None:
        if not (program := self.program()):
            return "its settings name no program to run"
        return None if shutil.which(program[0]) else f"there is no program '{program[0]}' to run"

    def fingerprint(self) -> str:
        content = hashlib.sha256()
        for part in map(Path, self._command() if self.program() else ()):
            if part.is_file():
                content.update(part.read_bytes())
        return content.hexdigest()

    def for_warm_up(self) -> None:
        return None

    def fit(self, records: Records, context: Context) -> Estimate:
        with tempfile.TemporaryDirectory(prefix="hyperbench-") as name:
            folder = Path(name)
            command = [*self._command(), *self.prepare(records, context, folder)]
            seconds = run_program(command, folder, self.max_seconds)
            estimate = self.collect(records, folder)
        return replace(estimate, details={**estimate.details, "process_seconds": seconds})


def run_program(command: Sequence[str], folder: Path, max_seconds: float) -> float:
    """Run it in the folder and return its wall time. Nothing that it started outlives a time-out."""
    with tempfile.TemporaryFile() as log:
        begun = time.perf_counter()
        process = psutil.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            status = process.wait(max_seconds)
        except psutil.TimeoutExpired:
            raise TimeoutError(f"{Path(command[0]).name} was stopped after {max_seconds:g} s") from None
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    member.kill()
                process.wait()
        seconds = time.perf_counter() - begun
        if status:
            log.seek(max(log.tell() - 2000, 0))
            output = log.read().decode(errors="replace").strip()
            raise RuntimeError(f"{Path(command[0]).name} ended with status {int(status)}: {output}")
    return seconds
