"""The numbers of individuals and of ordered pairs were counted in the source files by a separate program."""

import numpy as np
import pytest

from hyperbench.data.orders import count_orders
from hyperbench_datasets import observed
from support import lacking, slow

# Individuals and ordered pairs; two traits, and the individuals with either of them first.
COUNTS = {
    observed.AmlTrees: (123, 613, ("DNMT3A", "NPM1", 20, 0)),
    observed.BreastTrees: (1152, 1421, ("CDH1", "PIK3CA", 94, 28)),
    observed.HivVisits: (171, 1276, ("RT103", "RT225", 38, 0)),
    observed.LungPaired: (453, 3323, ("EGFR (M)", "EGFR/7p (Amp)", 61, 2)),
    observed.Comorbidity: (17549, 32595, ("dyslipidemia", "diabetes", 2035, 890)),
    observed.Cholangitis: (312, 2081, ("hepatomegaly", "ascites", 73, 3)),
    observed.AmlFractions: (1540, 438, ("DNMT3A", "NPM1", 40, 0)),
    observed.ProstatePaired: (238, 1698, None),
    observed.Ageing: (500, 1310, ("IST", "dementia", 62, 12)),
    observed.RenalTrees: (76, 1328, ("PBRM1", "SETD2", 5, 0)),
}
TEST_SETS = (observed.AmlFractions, observed.ProstatePaired, observed.Ageing, observed.RenalTrees)


def load(dataset):
    if reason := dataset.unavailable():
        lacking(reason)
    return dataset.load(0).records


@pytest.mark.parametrize("dataset", [slow(dataset) if COUNTS[dataset][0] > 1000 else dataset for dataset in COUNTS])
def test_counts(dataset):
    n_individuals, n_pairs, check = COUNTS[dataset]
    records = load(dataset())
    counts = count_orders(records.observed_orders(), records.n_traits)
    assert (records.n_records, counts.sum()) == (n_individuals, n_pairs)
    if check:
        first, second = map(records.traits.index, check[:2])
        assert (counts[first, second], counts[second, first]) == check[2:]
    assert dataset().role == ("test" if dataset in TEST_SETS else "design") and dataset.citation and dataset.study


@pytest.mark.parametrize("dataset", [observed.AmlTrees, observed.LungPaired, observed.HivVisits])
def test_the_commonest_traits_keep_their_individuals_and_orders(dataset):
    whole, few = load(dataset()), load(dataset(n_traits=5))
    kept = [whole.traits.index(name) for name in few.traits]
    carriers = whole.without_order().states.sum(axis=0)
    assert few.n_records == whole.n_records and sorted(carriers[kept]) == sorted(carriers)[-5:]
    expected = count_orders(whole.observed_orders(), whole.n_traits)[np.ix_(kept, kept)]
    assert np.array_equal(count_orders(few.observed_orders(), 5), expected)
