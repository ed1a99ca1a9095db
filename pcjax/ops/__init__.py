"""Pure array functions: no config and no files."""

from pcjax.ops.norm import Deferred, Moments, activate
from pcjax.ops.pool import fused_pool
from pcjax.ops.shared_mlp import shared_layer

__all__ = ["Deferred", "Moments", "activate", "fused_pool", "shared_layer"]
