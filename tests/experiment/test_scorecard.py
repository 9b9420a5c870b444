"""What opens a comparison, checked against sums over its CSV files."""

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench.experiment.results import Results
from hyperbench.experiment.store import Store
from hyperbench.wording import seconds

PLUGINS = '''
import numpy as np

from hyperbench import Data, Dataset, Draws, Estimate, Method, Rates, simulate


class Commonest(Method):
    sharpness: float = 1
    converges: bool = True
    fails_at: int = 0  # traits

    def for_warm_up(self):
        return None

    def fit(self, records, context):
        assert records.n_traits != self.fails_at
        share = (records.states.sum(axis=0) + 1) / (records.n_records + 2)
        models = [Rates(np.diag(self.sharpness * k * np.log(share))) for k in (1, 0.3, 3)]
        return Estimate(models[0], self.converges, draws=Draws(models, "guesses") if self.sharpness == 1 else None)


class Twin(Dataset):
    """Several tables of one group of patients."""

    study = "twins"
    number: int = 0

    @property
    def role(self):
        return "test"

    def load(self, seed):
        return Data(simulate("single", seed=self.number, n_traits=4, n_records=40, jitter=1).records)


class Lone(Twin):
    study = "lone"
'''


def cells(line):
    return [cell.strip() for cell in line.strip("|").split("|")]


@pytest.fixture(scope="module")
def done(tmp_path_factory, in_process):
    folder = tmp_path_factory.mktemp("scorecard")
    (folder / "cheap.py").write_text(PLUGINS)
    spec = {
        "plugins": [str(folder / "cheap.py")],
        "folds": 2,
        "metrics": ["ordering_distance"],
        "show": [],
        "datasets": [
            {"name": "twin", "number": [1, 2]},
            {"name": "lone", "number": 3},
            {"name": "random-pairwise", "n_traits": 3, "n_records": 40},
            {"name": "random-dag", "n_traits": 4, "n_records": 40},
        ],
        "methods": [
            "commonest",
            {"name": "commonest", "label": "restless", "sharpness": 2, "converges": False},
            {"name": "commonest", "label": "brittle", "sharpness": 0.5, "fails_at": 3},
            {"name": "commonest", "label": "picky", "sharpness": -1, "only": ["random-dag"]},
        ],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hyperbench.report.page.Page.figure", lambda *_: None)
        for name in ("speed._each_run", "accuracy._against_time", "accuracy.ranking_figure"):
            patch.setattr(f"hyperbench.report.{name}", lambda *_: None)
        report = hyperbench.run(spec, folder / "out", allow_code=True)
    markdown = (folder / "out/report.md").read_text()
    header, _, *rows = map(cells, markdown.split("\n\n")[2].splitlines())
    return folder / "out", report, markdown, pd.DataFrame(rows, columns=header).set_index("method")


def test_the_scorecard_opens_the_report_with_what_was_measured(done):
    _, report, markdown, card = done
    assert [line for line in markdown.splitlines() if line.startswith("## ")][:2] == ["## Scorecard", "## Findings"]
    assert list(card) == ["held-out prediction", "distance to the truth", "coverage", "convergence", "time"]
    assert card.convergence.to_dict() == {
        "commonest": "5 of 5",
        "restless": "0 of 5",
        "brittle": "4 of 5",
        "picky": "1 of 1",
    }
    runs = report.runs[report.runs.method == "commonest"]
    assert card.coverage["commonest"] == f"{runs.coverage.mean():.0%}" and card.coverage["picky"] == "–"


def test_a_study_counts_once(done):
    _, report, markdown, card = done
    runs = report.runs[report.runs.role == "test"]
    scores = runs.pivot_table("held_out_log_likelihood", "study", "method")
    behind = (scores[["commonest", "brittle"]].max(axis=1) - scores.brittle).mean()
    assert behind > 0.001 and card["held-out prediction"]["brittle"].startswith(f"{behind:.3f} (rank ")
    assert card["held-out prediction"]["restless"].endswith("†") and "on 3 test sets from 2 studies" in markdown


def test_methods_are_compared_on_the_same_datasets_and_a_failure_is_not_hidden(done):
    out, report, _, card = done
    truth = report.agreement.query("method_b == 'truth' and dataset == 'random-dag'").set_index("method_a").value
    assert card["distance to the truth"]["commonest"] == f"{truth['commonest']:.3f}"  # the one that picky has too
    timed = Results(Store(out)).ok.query("method == 'picky'")
    assert card.time["picky"] == f"{seconds(np.median(timed.fit_seconds))} ‡"
    assert "1 failed" in report.findings[-1] and "restless (5 of 5 runs)" in report.findings[-1]


def test_findings_are_few_and_datasets_are_only_in_the_html(done):
    out, report, markdown, _ = done
    assert 3 <= len(report.findings) <= 5
    html = (out / "report.html").read_text()
    assert "<summary>lone [test]</summary>" in html and "<summary>lone" not in html.partition("<details>")[0]
    assert not any(line.startswith(("#", "|")) and "lone" in line for line in markdown.splitlines())
    assert "More in report.html: Each dataset's scores." in markdown
