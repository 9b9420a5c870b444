"""Public data in which the order of events was observed within individuals.

Each class says how far its order can be trusted. Events that were first seen together are in no order.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from hyperbench.data.records import Records
from hyperbench.io.options import ReadOptions
from hyperbench.io.read import read_records
from hyperbench_datasets.catalogue import Public, read_r

Frame = Any  # a pandas DataFrame; pandas is imported only when a dataset is read


def _table(path: Path, **options: Any) -> Frame:
    import pandas as pd

    return pd.read_csv(path, **options)


def _first_seen(signs: dict[str, Any], individuals: Any, times: Any) -> Frame:
    """From a row for each visit, each individual's first time with each sign. A sign not measured was not seen."""
    import pandas as pd

    seen_at = {name: times.astype(float).where(seen.fillna(False).astype(bool)) for name, seen in signs.items()}
    return pd.DataFrame(seen_at).groupby(individuals).min()


class Observed(Public):
    n_traits: int | None = Field(None, ge=1, description="keep at most so many of the commonest traits")

    held_out: ClassVar[bool] = False

    @property
    def role(self) -> Literal["design", "test"]:
        return "test" if self.held_out else "design"

    def _records_in(self, table: Frame, **options: Any) -> Records:
        """Without the reader's notes, which speak of a table and options that the user never gave."""
        return replace(read_records(table, ReadOptions(top=self.n_traits, **options)), notes=())

    def _onsets(self, onsets: Frame) -> Records:
        """onsets: a row for each individual and a column for each trait, with NaN for never."""
        return self._records_in(onsets.rename_axis("id"), format="onsets", trait=list(onsets))


class _TreeMhnTrees(Observed):
    def read(self, *paths: Path) -> Records:
        (cohort,) = read_r(paths[0]).values()
        nodes = cohort["tree_df"].astype(int).reset_index(drop=True)
        nodes["Patient"] = cohort["patients"][nodes.Patient_ID - 1]
        nodes["Mutation"] = np.r_[[""], cohort["mutations"]][nodes.Mutation_ID]
        return self._records_in(nodes, format="mutation-trees")


class AmlTrees(_TreeMhnTrees):
    """Single-cell mutation trees of 123 acute myeloid leukaemias, over 31 genes.

    The order is strong, since mutations were seen together in single cells. The patients are those of `aml`.
    """

    files = ("AML_tree_obj.RData",)
    citation = "Morita et al. 2020, Nat Commun 11:5327, as distributed with TreeMHN"
    study = "aml"


class BreastTrees(_TreeMhnTrees):
    """Mutation trees of 1,152 breast cancers, over 19 genes.

    The order is weaker, since the trees were inferred from bulk sequencing. Where a patient has several trees, an
    order counts only if all of them show it.
    """

    files = ("breast_tree_obj.RData",)
    citation = "Razavi et al. 2018, Cancer Cell 34:427, as distributed with TreeMHN"
    study = "breast-trees"


class RenalTrees(Observed):
    """Clone trees of 76 clear-cell kidney cancers, over 26 driver mutations and changes of copy number.

    The trees were inferred from several regions of each tumour. They order clones well, and the events of one clone
    not at all. The gain or loss of a whole chromosome counts for its arms.
    """

    files = ("clones_annotation.txt", "tx_annotation.tsv")
    citation = "TRACERx Renal: Turajlic et al. 2018, Cell 173:595"
    study = "renal-trees"
    held_out = True

    def read(self, *paths: Path) -> Records:
        drivers = list(_table(paths[1], sep="\t").loc[:, "VHL":"loss_14q"])

        def drivers_among(events: str) -> str:
            """An event is a gene and its variant, or a change of copy number, and then the patient."""
            names = {re.sub(r"(?<!gain)(?<!loss)_.*", "", event.partition("|")[0]) for event in events.split(";")}
            return ";".join(name for name in drivers if name in names or re.sub(r"(?<=\d)[pq]$", "", name) in names)

        # A clone has a row for each region that it is in.
        clones = _table(paths[0], sep="\t", encoding="latin-1").dropna(subset="clone")
        clones = clones.drop_duplicates(["patient", "clone"], ignore_index=True)
        nodes = clones[["patient", "clone", "parent_clone"]].set_axis(["Patient", "Node_ID", "Parent_ID"], axis=1)
        nodes = nodes.assign(Mutation=clones.events.map(drivers_among))
        return self._records_in(nodes, format="mutation-trees", split=";")


class _PrimaryAndMetastasis(Observed):
    citation = "AACR Project GENIE, as distributed with metMHN"

    def read(self, *paths: Path) -> Records:
        import pandas as pd

        table = _table(paths[0], index_col=0).query("paired == 1").drop(columns=["P.AgeAtSeqRep", "M.AgeAtSeqRep"])
        samples = pd.concat(table.filter(regex=rf"^{site}\.").rename(columns=lambda name: name[2:]) for site in "PM")
        # As `top` does, but a tie goes by the columns' order, on which the records for some `n_traits` rest.
        carriers = samples.groupby(level=0).max().sum()
        commonest = carriers.nlargest(self.n_traits or len(carriers)).index
        return self._records_in(samples.rename_axis("patient"), id="patient", trait=list(commonest))


class LungPaired(_PrimaryAndMetastasis):
    """453 lung adenocarcinomas, each with a primary and a metastasis, over 28 alterations.

    An event in both samples came before one in only one of them. An event that was missed in one sample looks late.
    """

    files = ("G14_LUAD_Events.csv",)
    study = "lung-paired"


class ProstatePaired(_PrimaryAndMetastasis):
    """238 prostate cancers, each with a primary and a metastasis, over 27 alterations.

    An event in both samples came before one in only one of them. An event that was missed in one sample looks late.
    """

    files = ("G14_PRAD_events.csv",)
    study = "prostate-paired"
    held_out = True


class AmlFractions(Observed):
    """Mutations in 1,540 acute myeloid leukaemias, ordered by their allele fractions.

    The order is weak, since there are no copy numbers, and genes on X are in none. Mutations with no fraction or depth
    are left out, which removes most duplications in FLT3 and MLL.
    """

    files = ("AMLSG_Genetic.txt", "AMLSG_Classification.txt")
    citation = "Papaemmanuil et al. 2016, N Engl J Med 374:2209"
    study = "aml-fractions"
    held_out = True

    def read(self, *paths: Path) -> Records:
        import pandas as pd

        mutations, patients = (_table(path, sep="\t") for path in paths)
        numbers = mutations[["VAF", "TUM_DEPTH"]].apply(pd.to_numeric, errors="coerce")
        mutations = mutations[["SAMPLE_NAME", "GENE", "CHR"]].join(numbers).dropna()
        table = patients[["ID"]].join(mutations.set_index("SAMPLE_NAME"), on="ID").reset_index(drop=True)
        return self._records_in(table, long="ID,GENE", fraction="VAF", depth="TUM_DEPTH")


class HivVisits(Observed):
    """When each of 25 resistance mutations was first seen in 171 patients with HIV.

    A mutation is seen once any clone of a visit has it, so a rare variant is seen late. Treatment drives part of the
    order. Traits are positions in reverse transcriptase (RT) and protease (PR).
    """

    files = ("PatientInfo.csv",)
    citation = "Bacheler et al. 2000, Antimicrob Agents Chemother 44:2475"
    study = "hiv-visits"

    def read(self, *paths: Path) -> Records:
        clones = _table(paths[0])
        signs = {
            ("PR" if name.startswith("PI") else "RT") + name[2:]: clones[name] == 1
            for name in clones.filter(regex=r"^(NN|NR|LA|PI)\d+$")
        }
        return self._onsets(_first_seen(signs, clones.patient, clones.day))


class Comorbidity(Observed):
    """The days of 9 first diagnoses in 17,549 people with fatty liver disease and their controls.

    The dates are exact, but they are those of diagnosis, which may come long after a silent onset. Fatty liver itself
    defines day 0, and is no trait.
    """

    files = ("nafld.rda",)
    citation = "Allen et al. 2018, Hepatology 67:1726, as distributed with the R package survival"
    study = "comorbidity"

    def read(self, *paths: Path) -> Records:
        tables = read_r(paths[0])
        events = tables["nafld3"].astype({"event": str, "days": float}).query("event != 'nafld'")
        return self._onsets(events.groupby(["id", "event"]).days.min().unstack().reindex(tables["nafld1"].id))


class Cholangitis(Observed):
    """When each of 8 signs was first seen in 312 patients with primary biliary cholangitis.

    Visits are about a year apart, and a sign may go away again. The thresholds are this project's choice.
    """

    files = ("pbc.rda",)
    citation = "The Mayo Clinic trial in primary biliary cholangitis, as distributed with the R package survival"
    study = "cholangitis"

    def read(self, *paths: Path) -> Records:
        visits = read_r(paths[0])["pbcseq"]
        signs = {
            "ascites": visits.ascites > 0,
            "hepatomegaly": visits.hepato > 0,
            "spiders": visits.spiders > 0,
            "edema": visits.edema > 0,
            "high bilirubin": visits.bili > 2,
            "low albumin": visits.albumin < 3,
            "low platelets": visits.platelet < 150,
            "long prothrombin time": visits.protime > 12,
        }
        return self._onsets(_first_seen(signs, visits.id, visits.day))


class Ageing(Observed):
    """The ages at which 6 signs of decline were first seen in 500 elderly people.

    Visits are years apart, and some signs go away again. The thresholds are this project's choice.
    """

    files = ("paquid.rda",)
    citation = "The Paquid cohort, as distributed with the R package lcmm"
    study = "ageing"
    held_out = True

    def read(self, *paths: Path) -> Records:
        visits = read_r(paths[0])["paquid"]
        signs = {
            "MMSE": visits.MMSE < 24,
            "BVRT": visits.BVRT < 9,
            "IST": visits.IST < 22,
            "HIER": visits.HIER >= 2,
            "CESD": visits.CESD >= 16,
            "dementia": (visits.dem == 1) & (visits.age >= visits.agedem),
        }
        return self._onsets(_first_seen(signs, visits.ID, visits.age))
