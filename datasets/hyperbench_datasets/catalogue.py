"""Public data. Only tcga-lung ships with the package; the rest is fetched on first use."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from pydantic import Field

from hyperbench.data.records import Pairs, Records, Snapshots
from hyperbench.io.options import ReadOptions
from hyperbench.io.read import read_records
from hyperbench.plugins.contracts import Data, Dataset
from hyperbench_datasets import downloads

_CASALI = "Casali et al. 2014, Nat Genet 46:279"
_AML_GENES = (
    "FLT3 NPM1 WT1 DNMT3A KRAS NRAS RUNX1 IDH1 IDH2 PTPN11 SRSF2 ASXL1 BCOR STAG2 TP53 U2AF1 SF3B1 TET2 CSF3R "
    "JAK2 GATA2 EZH2 PPM1D SETBP1 KIT CBL PHF6 MYC ETV6 MPL SMC3"
)

DesignCohort = Literal[
    "ACML", "ACML_co", "Col_ge", "Col_pa", "GBM_ge", "GBM_pa", "Pan_ge", "Pan_pa", "all_pa", "Ov_CNV"
]
TestCohort = Literal[
    "Lu", "Ov", "Ov_drv", "Col_msi", "Col_mss", "Col_msi_co", "Col_mss_co", "GBM_CNA", "GBM_mo", "GBM_coo",
    "BRCA_ba_s", "BRCA_he_s",
]  # fmt: skip
# The tables that describe one group of patients, by that study. The three of glioblastoma are TCGA's, as the dataset
# `glioblastoma` is. all_pa pools the patients of Col_pa, GBM_pa and Pan_pa: its counts are the sums of theirs.
_STUDIES = {
    "lung": ("Lu",),
    "ovary": ("Ov", "Ov_drv"),
    "colon, unstable": ("Col_msi", "Col_msi_co"),
    "colon, stable": ("Col_mss", "Col_mss_co"),
    "glioblastoma": ("GBM_CNA", "GBM_mo", "GBM_coo"),
    "breast, basal": ("BRCA_ba_s",),
    "breast, HER2": ("BRCA_he_s",),
    "atypical CML": ("ACML", "ACML_co"),
    "colon, glioblastoma and pancreas": ("Col_ge", "Col_pa", "GBM_ge", "GBM_pa", "Pan_ge", "Pan_pa", "all_pa"),
    "ovarian": ("Ov_CNV",),
}


def read_r(path: Path, **options: Any) -> Any:
    """The object in an .rds file, or those in any other of R's files, by name. The options are rdata's."""
    import rdata

    with warnings.catch_warnings(action="ignore"):  # the files state no text encoding
        return (rdata.read_rds if path.suffix == ".rds" else rdata.read_rda)(path, **options)


def _commonest(records: Records, n_traits: int) -> Records:
    kept = np.argsort(-records.states.sum(axis=0), kind="stable")[:n_traits]
    return records.with_traits(kept.tolist())


class Real(Dataset):
    @property
    def role(self) -> Literal["design", "test"]:
        return "design"


class Public(Real):
    files: ClassVar[tuple[str, ...]]

    @abstractmethod
    def read(self, *paths: Path) -> Records: ...

    def unavailable(self) -> str | None:
        absent = [name for name in self.files if not downloads.find(name)]
        return f"not on this machine yet; first use downloads {', '.join(absent)}" if absent else None

    def load(self, seed: int) -> Data:
        return Data(self.read(*map(downloads.fetch, self.files)))


class TcgaLung(Real):
    """172 lung adenocarcinomas by up to 26 signalling genes (snapshots). It needs no download."""

    n_traits: int = Field(9, ge=1, le=26, description="keep so many of the most often altered genes")

    citation: ClassVar[str] = "The TCGA Research Network, as distributed with ComplexHeatmap (Zuguang Gu; MIT licence)"
    study = "tcga-lung"

    def load(self, seed: int) -> Data:
        return Data(_commonest(read_records(Path(__file__).parent / "tcga-lung.csv", ReadOptions()), self.n_traits))


class Ovarian(Public):
    """87 ovarian tumours by 7 chromosomal aberrations (snapshots)."""

    files = ("ovarian-cgh-header.csv",)
    citation = "Knutsen et al. 2005, Genes Chromosomes Cancer 44:52"
    study = "ovarian"

    def read(self, *paths: Path) -> Records:
        return read_records(paths[0], ReadOptions())


class _OnTree(Public):
    losses: ClassVar[bool] = False

    def read(self, *paths: Path) -> Records:
        return read_records(paths[0], ReadOptions(tree=paths[1], losses=self.losses))


class Tuberculosis(_OnTree):
    """Resistance to 10 drugs on a phylogeny of 395 isolates (427 pairs)."""

    files = ("tuberculosis-v5-header-19-29.csv", "ng.2878-S2.txt")
    study = "tuberculosis"
    citation = _CASALI


class TuberculosisGenes(_OnTree):
    """Mutations at 19 resistance loci on the same phylogeny (264 pairs)."""

    files = ("tuberculosis-v5-header-29-limit-19.csv", "ng.2878-S2.txt")
    study = Tuberculosis.study
    citation = _CASALI


class Mro(_OnTree):
    """Losses of 9 features of mitochondrion-related organelles, on a taxonomy (55 pairs)."""

    files = ("mro-barcodes-2025-1.csv", "mro-ncbi-tree-2025.nwk")
    citation = "doi:10.5281/zenodo.16798558"
    losses = True


class Klebsiella(_OnTree):
    """22 classes of resistance gene or mutation on a tree of 140 Tanzanian isolates (120 pairs)."""

    files = ("tanzania-resistance-profiles.csv", "Tanzania.nwk")
    citation = "as distributed with StochasticBiology/kp-evolution-inference"


class KlebsiellaOthers(Public):
    """The same 22 classes in 119 other isolates, on which to score a fit to `klebsiella` (snapshots)."""

    files = ("dichotomized_1_3_8.csv",)
    citation = Klebsiella.citation

    def read(self, *paths: Path) -> Records:
        return read_records(paths[0], ReadOptions())


class _RMatrix(Public):
    citation = "as distributed with Schill et al. 2020, Bioinformatics 36:241"

    def read(self, *paths: Path) -> Records:
        matrix = read_r(paths[0])
        names = matrix.columns if hasattr(matrix, "columns") else matrix.coords["dim_1"].values
        return Snapshots(tuple(map(str, names)), np.asarray(matrix))


class Breast(_RMatrix):
    """817 breast cancers by 10 chromosomal aberrations (snapshots)."""

    files = ("BreastCancer.rds",)


class Colorectal(_RMatrix):
    """570 colorectal cancers by 11 chromosomal aberrations (snapshots)."""

    files = ("ColorectalCancer.rds",)


class Renal(_RMatrix):
    """251 renal cell carcinomas by 12 chromosomal aberrations (snapshots)."""

    files = ("RenalCellCarcinoma.rds",)


class Glioblastoma(_RMatrix):
    """261 glioblastomas by 20 gene alterations (snapshots)."""

    files = ("Glioblastoma.rds",)
    study = "glioblastoma"


class CancerCohort(Public):
    """One of 22 tables of cancer cohorts, of 27 to 594 tumours by 3 to 192 alterations (snapshots)."""

    cohort: Literal[DesignCohort, TestCohort] = Field("all_pa", description="the first ten are design sets")
    n_traits: int | None = Field(None, ge=1, description="keep at most so many of the commonest traits")

    files = ("every_which_way_data.RData",)
    citation = "as collected by Diaz-Uriarte & Vasallo 2019, PLoS Comput Biol 15:e1007246"

    @property
    def role(self) -> Literal["design", "test"]:
        return "test" if self.cohort in get_args(TestCohort) else "design"

    @property
    def study(self) -> str:  # type: ignore[override]
        return next(study for study, cohorts in _STUDIES.items() if self.cohort in cohorts)

    @property
    def overlap(self) -> str:
        return self.study if self.study == Glioblastoma.study else ""

    def read(self, *paths: Path) -> Records:
        # With no constructors a data frame is a dict of columns. One has matrices for columns, which pandas refuses.
        table = read_r(paths[0], constructor_dict={})["every_which_way_data"][self.cohort]
        if not isinstance(table, dict):
            table = dict(zip(table.coords["dim_1"].values, table.values.T, strict=True))
        records = Snapshots(tuple(map(str, table)), np.column_stack(list(table.values())))
        return _commonest(records, self.n_traits) if self.n_traits else records


class Malaria(Public):
    """2,915 children with severe malaria by 39 symptoms, 14% of them unknown (snapshots)."""

    files = ("jallow_dataset_binary_with2s.csv",)
    citation = "Johnston et al. 2019, npj Digit Med 2:63"

    def read(self, *paths: Path) -> Records:
        return read_records(paths[0], ReadOptions(missing=("2",)))


class C4(Public):
    """37 plant lineages by 16 traits of C4 photosynthesis, 59% of them unknown (snapshots)."""

    files = ("c4-curated.csv", "c4-trait-names.txt")
    citation = "Williams et al. 2013, eLife 2:e00961"

    def read(self, *paths: Path) -> Records:
        names = tuple(line.strip() for line in paths[1].read_text().splitlines() if line.strip())
        return replace(read_records(paths[0], ReadOptions(missing=("2",))), traits=names)


class Aml(Public):
    """Mutations in 31 genes along the clonal trees of acute myeloid leukaemias (465 pairs)."""

    files = ("cancer-srcs.csv", "cancer-dests.csv")
    citation = "Morita et al. 2020, Nat Commun 11:5327"
    study = "aml"

    def read(self, *paths: Path) -> Records:
        before, after = (read_records(path, ReadOptions()).states for path in paths)
        return Pairs(tuple(_AML_GENES.split()), after, before)


class Mtdna(Public):
    """Losses of 66 genes from mitochondrial genomes across the eukaryotes (924 pairs)."""

    files = ("mt-trans-manual.csv",)
    citation = "Giannakis et al. 2022, Cell Syst 13:874"

    def read(self, *paths: Path) -> Records:
        both = read_records(paths[0], ReadOptions(losses=True, format="table"))
        before, after = np.hsplit(both.states, 2)
        return Pairs(tuple(name.removeprefix("a.") for name in both.traits[:66]), after, before, losses=True)
