"""What else is known of each record, and may change its rates: numbers such as age, and categories such as sex."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hyperbench.arrays import Array
from hyperbench.errors import Refusal


@dataclass(frozen=True, eq=False)
class Covariates:
    """A column for each covariate, and a row for each row of the records. An individual's visits have the same values.

    levels: for each column, the names of its categories, or none if it holds numbers.
    values: (rows, columns), the number or the index of the category. It is NaN where the value is missing.
    """

    names: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    values: Array = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "levels", tuple(map(tuple, self.levels)))
        object.__setattr__(self, "values", np.asarray(self.values, np.float64))
        if self.values.shape[1:] != (len(self.names),) or not len(set(self.names)) == len(self.levels) == len(
            self.names
        ):
            raise Refusal("Give each covariate its own name, its levels and a column of values.")
        for name, levels, column in zip(self.names, self.levels, self.values.T, strict=True):
            known = column[~np.isnan(column)]
            if (bad := ~np.isin(known, np.arange(len(levels))) if levels else np.isinf(known)).any():
                wanted = "the index of one of its levels" if levels else "a finite number"
                raise Refusal(
                    f"covariate {name} has the value {known[bad][0]}. Give {wanted}, or NaN if it is missing."
                )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])
