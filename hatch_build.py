"""Puts the suites' published scores into the wheel, beside their experiments. A suite may not have any yet."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SuiteScores(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for experiment in Path(self.root, "experiments").glob("*.yaml"):
            scores = Path(self.root, "reports", experiment.stem, "published.npz")
            if scores.exists() and "\nsuite:" in experiment.read_text(encoding="utf-8"):
                build_data["force_include"][str(scores)] = f"hyperbench_experiments/{experiment.stem}/{scores.name}"
