import jax
import numpy as np

from pcjax import losses
from pcjax.datasets.batch import Batch
from pcjax.losses import terms
from pcjax.models import Output

CENTERS = np.float32([[1, 1], [0, 2], [5, 5]])
EMBEDDINGS = np.float32([[3, 1], [2, 4], [0, 0]])
LABELS = np.array([0, 0, 1])


def test_center_update_by_hand_with_repeated_and_absent_classes():
    # Class 0: delta = ((-2, 0) + (-1, -3)) / 3. Class 1: (0, 2) / 2. Class 2 is absent.
    updated = losses.update_centers(CENTERS, EMBEDDINGS, LABELS, rate=0.3)
    np.testing.assert_allclose(updated, [[1.3, 1.3], [0, 1.7], [5, 5]], atol=1e-6)


def test_center_loss_and_its_gradient_are_equations_2_and_3():
    np.testing.assert_allclose(losses.center_loss(EMBEDDINGS, LABELS, CENTERS), [2, 5, 2])
    total = jax.grad(lambda x, centers: losses.center_loss(x, LABELS, centers).sum(), (0, 1))
    to_embeddings, to_centers = total(EMBEDDINGS, CENTERS)
    np.testing.assert_allclose(to_embeddings, EMBEDDINGS - CENTERS[LABELS])
    assert not to_centers.any()


def test_cross_entropy_with_smoothing():
    logits = np.log(np.float32([[0.5, 0.25, 0.25]]))
    np.testing.assert_allclose(losses.cross_entropy(logits, np.array([0])), np.log(2), rtol=1e-6)
    smoothed = losses.cross_entropy(logits, np.array([0]), 0.3)
    np.testing.assert_allclose(smoothed, 0.8 * np.log(2) + 0.2 * np.log(4), rtol=1e-6)


def test_class_weights_favour_rare_classes_and_allow_absent_ones():
    counts = np.array([900, 100, 0])
    assert losses.class_weights(counts, "sqrt").tolist() == [1, 3, 0]
    assert losses.class_weights(counts, "inverse").tolist() == [1, 9, 0]


def test_orthogonality_penalty_is_the_squared_norm():
    matrices = np.float32([[[0.6, -0.8], [0.8, 0.6]], [[2, 0], [1, 1]]])
    np.testing.assert_allclose(losses.orthogonality_penalty(matrices), [0, 18], atol=1e-6)


def test_soft_iou_of_certain_answers_is_one_minus_the_mean_iou():
    rng = np.random.default_rng(0)
    labels, found = rng.integers(-1, 3, (2, 3000)), rng.integers(0, 4, (2, 3000))
    found, mask = np.where(rng.random(found.shape) < 0.6, labels % 4, found), rng.random(3000) < 0.9
    logits, counted = 50 * np.eye(4, dtype="f4")[found], mask & (labels >= 0)
    batch = Batch(None, None, np.stack([mask, mask]), labels, None)
    ious = [(found == labels)[counted & ((found == c) | (labels == c))].mean() for c in range(3)]
    loss = terms.soft_iou(Output(logits, logits), batch, axis_name=None)
    np.testing.assert_allclose(loss, 1 - np.mean(ious), atol=1e-3)
