import collections

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import pcjax
from pcjax import models
from pcjax.datasets.batch import Source, training_batch
from pcjax.tasks.model import load_data
from pcjax.training import optimizer
from pcjax.training.loop import fresh_state
from pcjax.training.recipe import Recipe, TrainKeys, points_at


@pytest.mark.parametrize("name", ["modelnet_center", "modelnet_pointwise"])
def test_a_fast_recipe_keeps_the_network_and_the_loss(name):
    paper, fast = pcjax.load_config(name), pcjax.load_config(f"{name}_fast")
    changed = {key for key in paper.model if paper.model[key] != fast.model[key]}
    assert changed <= {"cell_sizes"} and paper.loss == fast.loss


def test_each_doubling_of_the_points_lasts_half_as_long():
    train = TrainKeys(coarse_fraction=0.7, coarse_points=64, coarse_doublings=2)
    counts = collections.Counter(points_at(train, step + 0.5, 100) for step in range(100))
    assert list(counts.items()) == [(64, 40), (128, 20), (256, 10), (None, 30)]


def test_even_points_are_real_spread_out_and_new_in_each_step():
    points = np.random.default_rng(0).random((2, 400, 3))
    source = Source.of(points, np.tile(np.arange(400), (2, 1)), np.array([300, 5]))
    first, second = (training_batch(source, 0, n, 2, points=20, even=True) for n in (0, 1))
    large, small = np.argsort(first.ids)
    assert sorted(first.labels[small][first.mask[small]]) == [0, 1, 2, 3, 4]
    assert first.labels[large].max() < 300 and pdist(first.points[large]).min() > 0.25
    assert set(first.labels[large]) != set(second.labels[second.ids == 0][0])


def tied_config(**changes):
    config = pcjax.load_config("modelnet_pointwise_fast", {"data.name": "synthetic"})
    config.data.update(num_points=24, examples=4)
    config.model.update(layers=1, head_width=5, cell_sizes=(0.5,))
    config.train.update({"tied_runs": 4, "coarse_points": 8, **changes})
    return config, load_data(config.data, 0)


def test_a_tied_head_is_saved_as_the_papers_network_with_the_same_output():
    config, dataset = tied_config()
    recipe, batch = Recipe.of(config, dataset), dataset.train.batch(np.arange(4))
    trained = fresh_state(recipe, dataset).variables
    saved = recipe.for_saving(trained)
    papers = models.build_network(config.model.to_dict(), len(dataset.classes))
    assert [x["params"]["head"]["split_kernel"].shape[0] for x in (trained, saved)] == [36, 216]
    expected = recipe.network.apply(trained, batch).logits
    np.testing.assert_allclose(papers.apply(saved, batch).logits, expected, atol=1e-5)
    assert np.ptp(expected, axis=0).min() > 1e-3


@pytest.mark.parametrize("change", [{"tied_runs": 5}, {"coarse_points": 6}, {"init_from": "run"}])
def test_runs_that_cannot_be_tied_are_refused(change):
    with pytest.raises(pcjax.InputError, match="tied_runs"):
        Recipe.of(*tied_config(**change))


def test_adams_share_of_the_rate_leaves_muon_alone():
    params = {"kernel": np.ones((2, 2), "f4"), "bias": np.ones(2, "f4")}

    def update(share):
        keys = optimizer.OptimizerKeys("muon", schedule="constant", adam_share=share)
        rule = optimizer.build_optimizer(keys, 10)
        return rule.update(params, rule.init(params), params)[0]

    whole, tenth = update(1.0), update(0.1)
    np.testing.assert_array_equal(tenth["kernel"], whole["kernel"])
    np.testing.assert_allclose(tenth["bias"], -1e-4, 1e-4)
