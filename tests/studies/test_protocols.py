from collections import Counter

import numpy as np
import pytest

from nextitem.studies import protocols


@pytest.mark.parametrize("cut", [protocols.disjoint_folds, protocols.overlapping_draws])
def test_training_knows_every_user_and_item_and_no_held_out_session(log, cut):
    splits = cut(log)
    assert len({split.checksum for split in splits}) == 5
    assert [split.checksum for split in splits] == [split.checksum for split in cut(log)]
    for split in splits:
        assert split.train.ids.sizes == log.ids.sizes
        parts = [set(part.session_ids) for part in (split.train, split.validation, split.test)]
        assert len(set.union(*parts)) == sum(map(len, parts))
        assert abs(len(parts[1]) - len(parts[2])) <= 1
        assert list(log.session_ids[split.numbers]) == list(split.test.session_ids)


def test_folds_hold_a_session_out_at_most_once(log):
    splits = protocols.disjoint_folds(log)
    held_out = Counter(id_ for split in splits for part in (split.validation, split.test) for id_ in part.session_ids)
    assert set(held_out.values()) == {1}
    assert 0.7 * len(log.sessions) < len(held_out) < len(log.sessions)


def test_draws_train_on_four_fifths_and_never_score_a_first_session(log):
    firsts = set(log.session_ids[np.unique(log.sessions.users, return_index=True)[1]])
    for split in protocols.overlapping_draws(log):
        assert len(split.train.sessions) == 480
        assert not firsts & {*split.test.session_ids, *split.validation.session_ids}


def test_positions_are_cut_in_held_out_sessions_only(log):
    split = protocols.disjoint_folds(log)[0]
    cut = protocols.up_to_position(split, 4)
    assert cut.train is split.train
    assert list(cut.test.sessions.lengths) == list(np.minimum(split.test.sessions.lengths, 4))


def test_shuffling_moves_events_only_among_those_of_their_time(log):
    def events(log):
        return list(zip(log.sessions.times.tolist(), log.ids.items.decode(log.sessions.items), strict=True))

    shuffled = protocols.shuffled(log)
    assert events(shuffled) != events(log)
    assert sorted(events(shuffled)) == sorted(events(log))
