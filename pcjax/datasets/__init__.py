"""A module for each data set, with splits, leak checks, and the way from examples to a batch."""

from pcjax.datasets.batch import Batch, Source
from pcjax.datasets.dataset import DataKeys, Dataset, from_arrays
from pcjax.geometry.preprocessing import Preprocessing

__all__ = ["Batch", "DataKeys", "Dataset", "Preprocessing", "Source", "from_arrays"]
