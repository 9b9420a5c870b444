"""An example method for hyperbench."""

import numpy as np
from pydantic import Field

from hyperbench import Context, Estimate, Method, Rates, Records


class Frequency(Method):
    """Commoner traits come sooner: each trait's rate is its odds in the data."""

    pseudocount: float = Field(0.5, gt=0, description="added to both sides of the odds")

    kinds = ("snapshots",)

    def fit(self, records: Records, context: Context) -> Estimate:
        present = records.states.sum(axis=0)
        odds = (present + self.pseudocount) / (records.n_records - present + self.pseudocount)
        return Estimate(Rates(np.diag(np.log(odds))))
