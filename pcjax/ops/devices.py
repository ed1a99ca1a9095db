"""Between one device's share of a batch and the whole, so that results ignore the device count."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PRNGKeyArray

type AxisName = str | None  # of the devices that share a batch; None on a single one


def cloud_keys(key: PRNGKeyArray, clouds: int, axis_name: AxisName) -> PRNGKeyArray:
    """A key for each of this device's clouds, from its place in the whole batch."""
    first = 0 if axis_name is None else lax.axis_index(axis_name) * clouds
    return jax.vmap(lambda place: jax.random.fold_in(key, place))(first + jnp.arange(clouds))


def whole_batch[Tree](share: Tree, axis_name: AxisName) -> Tree:
    """The rows of all devices."""
    return share if axis_name is None else lax.all_gather(share, axis_name, tiled=True)


def own_share[Tree](whole: Tree, axis_name: AxisName) -> Tree:
    """This device's rows."""
    if axis_name is None:
        return whole
    devices, own = lax.axis_size(axis_name), lax.axis_index(axis_name)
    return jax.tree.map(lambda x: x.reshape(devices, len(x) // devices, *x.shape[1:])[own], whole)


def mean_devices[Tree](tree: Tree, axis_name: AxisName) -> Tree:
    """The mean over the devices."""
    return tree if axis_name is None else lax.pmean(tree, axis_name)
