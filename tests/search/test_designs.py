import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import qmc

from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime
from boxrl.search.designs import corners, design, faces


def sample(sampler, count, dimensions, seed=0):
    return design(sampler, count, dimensions, np.random.default_rng(seed), Deadline())


def test_mdu_keeps_its_closest_pair_farther_apart_than_plain_lhs():
    ours = [pdist(sample("mdu", 100, 5, seed)).min() for seed in range(10)]
    plain = [pdist(qmc.LatinHypercube(5, rng=seed).random(100)).min() for seed in range(10)]
    assert min(ours) > np.median(plain)
    assert np.mean(ours) > 1.5 * np.mean(plain)


@pytest.mark.parametrize(
    ("sampler", "count", "dimensions"),
    [("mdu", 2, 1), ("mdu", 257, 3), ("mdu", 30, 1000), ("lhsmdu", 25, 2), ("sobol", 64, 7)],
)
def test_each_stratum_of_each_input_holds_one_point(sampler, count, dimensions):
    strata = np.sort((sample(sampler, count, dimensions) * count).astype(int), axis=0)
    assert (strata == np.arange(count)[:, None]).all()


@pytest.mark.parametrize("sampler", ["mdu", "lhsmdu", "sobol"])
def test_a_seed_fixes_the_design_and_the_global_generator_is_left_alone(sampler):
    np.random.seed(5)
    expected = np.random.random()
    np.random.seed(5)
    first, again, other = (sample(sampler, 10, 2, seed) for seed in (1, 1, 2))
    assert np.random.random() == expected
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("sampler", ["mdu", "lhsmdu", "sobol"])
def test_designs_obey_the_deadline(sampler):
    with pytest.raises(OutOfTime):
        design(sampler, 1000, 5, np.random.default_rng(0), Deadline(0))


def test_faces_of_every_dimension_are_sampled():
    unit = faces(2000, 6, np.random.default_rng(0))
    assert np.bincount(np.isin(unit, (0, 1)).sum(axis=1), minlength=7).min() > 100


def test_all_corners_are_listed_when_they_fit():
    assert len({tuple(row) for row in corners(16, 4, np.random.default_rng(0))}) == 16
