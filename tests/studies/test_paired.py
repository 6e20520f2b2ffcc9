import numpy as np
import pytest
from scipy import stats

from nextitem.evaluation.intervals import resampled_means
from nextitem.evaluation.paired import holm, paired_p

RNG = np.random.default_rng


def test_with_one_case_a_session_it_is_the_paired_t_test():
    ours, theirs = RNG(0).normal(size=(2, 40))
    assert paired_p(ours - theirs, np.arange(40)) == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)


def test_it_agrees_with_resampling_sessions():
    rng = RNG(1)
    sessions = np.arange(400).repeat(rng.integers(1, 20, 400))
    differences = rng.normal(0.1, 1, 400)[sessions] + rng.normal(size=len(sessions))
    z = abs(differences.mean()) / resampled_means([differences], sessions, 4000).std()
    assert stats.norm.isf(paired_p(differences, sessions) / 2) == pytest.approx(z, rel=0.05)


def test_chance_is_significant_once_in_twenty_though_cases_depend_on_their_session():
    rng = RNG(2)
    sessions = np.arange(100).repeat(rng.integers(1, 30, 100))
    share = np.mean([paired_p(rng.normal(size=100)[sessions], sessions) < 0.05 for _ in range(1000)])
    assert 0.03 < share < 0.08


def test_no_difference_and_a_single_session_prove_nothing():
    assert paired_p(np.zeros(9), np.arange(9)) == paired_p(np.ones(9), np.zeros(9)) == 1


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]
