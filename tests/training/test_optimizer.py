import numpy as np

from pcjax.runtime.parallel import SPLIT_KERNEL
from pcjax.training.optimizer import OptimizerKeys, build_optimizer


def test_muon_evens_out_a_kernels_singular_values_and_leaves_the_rest_to_adam():
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(3, 3, 3, 2, 8)) * np.geomspace(1, 20, 8)
    gradients = {"kernel": kernel, "bias": rng.normal(size=8), SPLIT_KERNEL: kernel[0, 0, 0]}
    optimizer = build_optimizer(OptimizerKeys("muon", 1.0, schedule="constant"), 10)
    updates, _ = optimizer.update(gradients, optimizer.init(gradients), gradients)
    values = np.linalg.svd(updates["kernel"].reshape(-1, 8), compute_uv=False)
    assert values.max() < 2 * values.min() and np.vdot(updates["kernel"], kernel) < 0
    for name in ("bias", SPLIT_KERNEL):
        np.testing.assert_allclose(updates[name], -np.sign(gradients[name]), atol=1e-3)
