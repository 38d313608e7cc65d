"""Sparse weights: each feature has one for some of the columns, which stand for tags or moves."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pmmtorch.tagger.features import products
from pmmtorch.tagger.features.bags import Bags


class Table(nn.Module):
    """Feature `f` has the `weights[first[f]:first[f + 1]]`, for the `columns` at the same places."""

    first: Tensor
    columns: Tensor

    def __init__(self, names: list[str], size: int, width: int) -> None:
        super().__init__()
        self.names, self.width = names, width
        self.register_buffer("first", torch.zeros(len(names) + 1, dtype=torch.int64))
        self.register_buffer("columns", torch.empty(size, dtype=torch.int32))
        self.weights = nn.Parameter(torch.empty(size))

    @classmethod
    def of(cls, names: list[str], width: int, features: Any, columns: Any, weights: Any) -> "Table":
        """The table of these entries, which are arrays in the order of the features."""
        table = cls(names, len(features), width)
        table.first = torch.from_numpy(np.searchsorted(features, np.arange(len(names) + 1)))
        table.columns = torch.tensor(columns, dtype=torch.int32)
        table.weights = nn.Parameter(torch.tensor(weights, dtype=torch.float32))
        return table

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The feature, the column and the value of each weight that is not 0."""
        first, columns, weights = (x.numpy(force=True) for x in (self.first, self.columns, self.weights))
        kept = weights != 0
        return np.arange(len(self.names)).repeat(np.diff(first))[kept], columns[kept], weights[kept]

    def pruned(self) -> "Table":
        """The same scores without the weights of 0, or the features that have no other."""
        features, columns, weights = self.entries()
        used, features = np.unique(features, return_inverse=True)
        return Table.of(
            [self.names[index] for index in used.tolist()], self.width, features, columns, weights
        )

    def forward(self, bags: Bags, rows: np.ndarray) -> Tensor:
        """The scores `[*rows.shape, width]` of those rows of the bags."""
        return products.sparse(bags, rows, self.first, self.columns, self.weights, self.width)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        """The kernels trust these indices, so a damaged file must stop here."""
        super()._load_from_state_dict(*arguments, **options)
        first, columns = self.first, self.columns
        typed = (first.dtype, columns.dtype) == (torch.int64, torch.int32)
        ordered = first[0] == 0 and first[-1] == len(columns) and (first[:-1] <= first[1:]).all()
        if not (typed and ordered and ((columns >= 0) & (columns < self.width)).all()):
            raise ValueError("the indices of the feature weights are out of range")
