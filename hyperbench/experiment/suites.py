"""Frozen suites: an experiment's published results, which one more method can join without the others being rerun."""

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hyperbench.errors import Refusal, nearest
from hyperbench.experiment import document
from hyperbench.experiment.keys import digest
from hyperbench.experiment.merge import distinct
from hyperbench.experiment.observed import TALLY
from hyperbench.experiment.plan import Plan, make_plan
from hyperbench.experiment.probe import forms_of
from hyperbench.experiment.published import FILE_NAME, Published
from hyperbench.experiment.publishing import check_scoring, publishable
from hyperbench.experiment.ranking import TO_THE_TRUTH
from hyperbench.experiment.results import Results, timing_of
from hyperbench.experiment.task import Result
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Method

Row = dict[str, Any]
# The reference method may miss a published score by this much, in nats or as a distance. Optimisers stop at slightly
# different points on different processors. It is a tenth of the margin within which a method is as good as the best.
_TOLERANCE = 0.002
_REMEDY = "Its scores cannot be compared with new ones. Use the release that published it, or publish a new version."


@cache
def bundled_suites() -> dict[str, str]:
    """The name of each bundled suite's experiment."""
    specs = {name: document.read_document(path).spec for name, path in document.bundled().items()}
    return {spec.suite.name: name for name, spec in specs.items() if spec.suite}


def _cases_of(manifest: Mapping[str, Any]) -> list[int]:
    return [number for number, case in enumerate(manifest["cases"]) if case.get("in_suite")]


def _refuse_absent_data(plan: Plan) -> None:
    for run in plan.runs:
        if isinstance(run.work, Result) and not run.row["data"] and plan.cases[run.row["case"]].get("in_suite", True):
            raise Refusal(
                f"A suite needs all its datasets, and {run.row['dataset']} is lacking: {run.work.values['reason']}"
            )


def check_frozen(plan: Plan, folder: Path) -> None:
    """Refuse to publish other data, folds or scoring under a version of a suite that the folder has published."""
    if (suite := plan.document.spec.suite) is None:
        return
    _refuse_absent_data(plan)
    if not (folder / FILE_NAME).exists():
        return
    then, now = Published.read(folder).manifest(), plan.manifest()
    if then.get("suite") and (then["suite"]["name"], then["suite"]["version"]) == (suite.name, suite.version):
        remedy = f"Raise the suite's version in {plan.document.source}."
        old, new = ([side["folds"], *(side["cases"][k]["draws"] for k in _cases_of(side))] for side in (then, now))
        if old != new:
            raise Refusal(f"Version {suite.version} of '{suite.name}' was published with other data or folds. {remedy}")
        check_scoring(then, remedy)


def _figures(result: Result) -> list[float]:
    """The scores of a published run that vary smoothly with its fit."""
    figures = [*result.arrays.get("held_out", ())]
    for name, sums in sorted(result.arrays.items()):
        if name.startswith(TALLY) and name.endswith(".orders"):
            figures += [*sums[1] / sums[0]]
    to_truth = result.values["published"].get("scores", {}).get("truth", ())
    return figures + [float(score["value"]) for score in to_truth if score["metric"] == TO_THE_TRUTH]


def _retimed(result: Result, factor: float, timing: str | None) -> Result:
    """As if it had run on the machine of the published times."""
    values, arrays = copy.deepcopy(result.values), dict(result.arrays)
    fit = values.get("fit", values)  # a run that timed out has a time, and no fit
    if "fit_seconds" in fit:
        values |= {"measured_seconds": fit["fit_seconds"], "timing": timing}
    for times in (fit, fit.get("diagnostics", {})):
        times |= {name: times[name] * factor for name in ("fit_seconds", "seconds_per_iteration") if times.get(name)}
    if "trace.seconds" in arrays:
        arrays["trace.seconds"] = arrays["trace.seconds"] * factor
    return Result(values, arrays)


@dataclass(frozen=True)
class Suite:
    """`manifest` is that of the published experiment, with only the suite's datasets, their runs and their forms."""

    published: Published
    manifest: Row

    @classmethod
    def open(cls, suite: str | os.PathLike[str]) -> "Suite":
        """By a bundled suite's name, or the folder of a published report."""
        experiments = bundled_suites()
        experiment = experiments.get(str(suite))
        folder = document.bundled_report(experiment) if experiment else Path(suite)
        if not (folder / FILE_NAME).exists():
            raise Refusal(
                f"The scores of the suite '{suite}' have not been published in this version of hyperbench. "
                f"`make report-{experiment}` in a checkout runs every method on it, and publishes them."
                if experiment
                else f"'{suite}' is neither a suite nor a folder with {FILE_NAME}. {nearest(suite, experiments)}"
            )
        published = Published.read(folder)
        if not (manifest := published.manifest()).get("suite"):
            raise Refusal(f"The experiment in {folder} declares no suite. `hyperbench merge` can add runs to it.")
        numbers = {case: number for number, case in enumerate(_cases_of(manifest))}
        runs = [run | {"case": numbers[run["case"]]} for run in manifest["runs"] if run["case"] in numbers]
        scored = manifest["scoring"]["of"] | {"forms": forms_of(published.get(run["key"]).values for run in runs)}
        cases, scoring = [manifest["cases"][case] for case in numbers], manifest["scoring"] | {"of": scored}
        check_scoring(manifest := manifest | {"cases": cases, "runs": runs, "scoring": scoring}, _REMEDY)
        return cls(published, manifest)

    @property
    def title(self) -> str:
        return "version {version} of the suite {name}".format(**self.manifest["suite"])

    def plan(self, method: str | Method, settings: Mapping[str, Any], plugins: Iterable[Path]) -> Plan:
        """The runs of the reference method and then of the new one. Refused if a dataset is not what it was."""
        cases, entries = self.manifest["cases"], {entry["label"]: entry for entry in self.manifest["methods"]}
        reference = entries[self.manifest["suite"]["reference"]]
        label = name = registry.methods.name_of(method)
        if registry.methods.create(reference["plugin"]["name"], reference["settings"]).runs_program:
            raise Refusal(f"The reference method of {self.title} runs a program, so it is not rerun.")
        while label in entries:
            label += " [new]"
        content = {
            "name": f"{name} on the suite {self.manifest['suite']['name']}",
            "seeds": list(dict.fromkeys(run["seed"] for run in self.manifest["runs"])),
            **{part: self.manifest[part] for part in ("folds", "timeout_seconds")},
            "metrics": self.manifest["scoring"]["of"]["metrics"],
            "plugins": [str(path) for path in plugins],
            "show": [],
            "datasets": [
                {"name": case["plugin"]["name"], "label": case["label"], "seeds": [*map(int, case["draws"])]}
                | case["settings"]
                for case in cases
            ],
            "methods": [
                {"name": reference["plugin"]["name"], "label": reference["label"], **reference["settings"]},
                {"name": method, "label": label, **settings},
            ],
        }
        plan = make_plan(document.from_mapping(content, self.title, Path()), allow_code=True)
        _refuse_absent_data(plan)
        for then, now in zip(cases, plan.cases, strict=True):
            if then["draws"] != now["draws"]:
                raise Refusal(
                    f"The records of {then['label']} have changed since {self.title} was published. {_REMEDY}"
                )
        return plan

    def _time_ratio(self, run: Row, now: Result, then: Result) -> float:
        """The reference method's published time over its time here. Refused unless it repeats its scores."""
        where = f"{run['method']} on {run['dataset']}, seed {run['seed']},"
        if now.values["status"] != "ok":
            raise Refusal(f"The reference method {where} did not finish: {now.values['reason']}")
        new, old = _figures(now), _figures(then)
        if len(new) != len(old) or not np.allclose(new, old, rtol=0, atol=_TOLERANCE, equal_nan=True):
            raise Refusal(
                f"The reference method {where} no longer gets its published score, so it or the scoring has changed "
                f"since {self.title} was published. {_REMEDY}"
            )
        return float(then.values["fit"]["fit_seconds"] / now.values["fit"]["fit_seconds"])

    def joined_by(self, results: Results) -> Published:
        """The published results and the new method's. results: of the runs of `plan`."""
        here, (reference, entry) = publishable(results), results.method_entries.values()
        kept = {run["key"]: self.published.get(run["key"]) for run in self.manifest["runs"]}
        old_rows = {
            (run["case"], run["seed"]): run for run in self.manifest["runs"] if run["method"] == reference["label"]
        }
        ratios, new_runs = [], []
        for run in results.manifest["runs"]:
            old_row = old_rows[run["case"], run["seed"]]
            now, then = here.get(run["key"]), kept[old_row["key"]]
            if run["method"] != reference["label"]:
                # A copy of a published method may have that one's key.
                names = {"method": run["method"], "family": run["family"], "key": digest(run["key"], "new")}
                new_runs.append((old_row | names, now, timing_of(then.values)))
            elif then.values["status"] == "ok":
                ratios.append(self._time_ratio(run, now, then))
        if not ratios:
            raise Refusal(f"The reference method of {self.title} has no published time to compare with.")
        factor = float(np.median(ratios))
        kept |= {row["key"]: _retimed(result, factor, timing) for row, result, timing in new_runs}
        description = (
            f"{entry['label']} was run on {self.title}. The other methods' scores are the published ones. "
            f"{reference['label']} was rerun here, and repeated its published scores. Its published times are "
            f"{factor:.2g} times those here, so the times of {entry['label']} are multiplied by that. The suite is "
            f"from the experiment {self.manifest['name']}. {self.manifest['description']}"
        )
        manifest = self.manifest | {
            **{part: results.manifest[part] for part in ("name", "claims", "show", "yaml", "suite")},
            "description": description.strip(),
            "evaluated": entry["label"],
            "methods": [*self.manifest["methods"], entry],
            "plugins": distinct([*self.manifest["plugins"], *filter(None, [entry["plugin"]])]),
            "runs": [*self.manifest["runs"], *(row for row, _, _ in new_runs)],
        }
        return Published.of(results.store.folder.parent, manifest, kept)
