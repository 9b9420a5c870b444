"""Datasets of the same individuals, or of the same truths, count once."""

import shutil
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hyperbench
from hyperbench.experiment.ranking import UNSEEN_TEST_SETS, dataset_groups, outcomes_by, rankings
from hyperbench.experiment.results import Results
from hyperbench.experiment.store import Store
from hyperbench_datasets import catalogue
from support import ROOT

pytestmark = pytest.mark.usefixtures("in_process", "no_drawing")
METHODS = [{"name": "commonest", "sharpness": [0.3, 1.5]}, "uniform"]


def run(folder, datasets, **keys):
    plugins = [shutil.copy(ROOT / "tests/experiment/cheap_plugins.py", folder / "cheap.py").as_posix()]
    content = {"plugins": plugins, "datasets": datasets, "methods": METHODS, "folds": 2, "metrics": [], **keys}
    return hyperbench.run(content, folder / "out", allow_code=True), Results(Store(folder / "out"))


def test_the_twelve_test_tables_are_seven_studies_and_one_overlaps_a_design_set():
    tables = [catalogue.CancerCohort(cohort=name) for name in get_args(catalogue.TestCohort)]
    assert sorted(pd.Series([table.study for table in tables]).value_counts()) == [1, 1, 1, 2, 2, 2, 3]
    assert [table.cohort for table in tables if table.overlap] == ["GBM_CNA", "GBM_mo", "GBM_coo"]
    designed_on = {catalogue.CancerCohort(cohort=name).study for name in get_args(catalogue.DesignCohort)}
    assert catalogue.Ovarian.study in designed_on and designed_on.isdisjoint(table.study for table in tables)


def test_a_study_counts_once_by_its_mean(tmp_path):
    datasets = [
        {"name": "cohort", "number": number, "study": study} for number, study in ((3, "a"), ([4, 5, 6], "b"), (7, 1))
    ]
    report, results = run(tmp_path, datasets)
    scores = report.runs.pivot_table("held_out_log_likelihood", "study", "method")
    regrets = scores.rsub(scores.max(axis="columns"), axis="index")
    ranking = report.ranking.set_index("method")
    assert ranking.mean_regret.to_dict() == pytest.approx(regrets.mean().to_dict())
    assert ranking.upper["uniform"] == pytest.approx(regrets.uniform.mean() + 4.3027 * regrets.uniform.sem(), rel=1e-4)
    assert ranking.friedman_p_value.iloc[0] == pytest.approx(stats.friedmanchisquare(*scores.to_numpy().T).pvalue)
    (ranked,) = rankings(results)
    assert (ranked.unit, ranked.n_datasets, ranked.n_cases) == ("study", 3, 5)
    results.cases[0]["overlap"] = "a design set"
    assert dataset_groups(results, {*range(5)})[UNSEEN_TEST_SETS] == {1, 2, 3, 4}


def test_the_seeds_of_a_lone_study_are_its_units(tmp_path):
    datasets = [{"name": "random-pairwise", "n_traits": 3, "n_records": [20, 40]}]
    (ranked,) = rankings(run(tmp_path, datasets, seeds=[0, 1, 2])[1])
    assert (ranked.unit, ranked.n_datasets, ranked.n_cases) == ("draw", 3, 2)


def test_a_method_that_lacks_one_of_a_studys_datasets_has_no_mean():
    rows = [("s", 0, "a", 1.0), ("s", 0, "a", 3.0), ("s", 1, "a", 6.0), ("s", 0, "b", 1.0), ("s", 1, "c", np.inf)]
    runs = pd.DataFrame(rows, columns=["study", "case", "method", "loss"])
    outcomes = outcomes_by(runs.assign(unconverged=False, unfinished=np.isinf(runs.loss)), "study", list("abc"))
    np.testing.assert_array_equal(outcomes.losses, [[4, np.nan, np.inf]])
