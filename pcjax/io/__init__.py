"""Files to `Cloud` and back. Nothing here imports JAX."""

from pcjax.io.cloud import Cloud
from pcjax.io.formats import read, write

__all__ = ["Cloud", "read", "write"]
