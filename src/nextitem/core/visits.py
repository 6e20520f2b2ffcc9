"""Each row's distinct items, and how the session has treated them."""

from typing import NamedTuple

import numpy as np

from nextitem.core.compiled import kernel

FEATURES = 16
OF_THE_ROW = 11  # the features from this one on are the same for all visits of a row


class Visits(NamedTuple):
    """One entry for each distinct item of each row, the row's latest item first."""

    offsets: np.ndarray  # [rows + 1]
    rows: np.ndarray  # [visits]
    items: np.ndarray  # [visits]
    features: np.ndarray  # [visits, FEATURES], each roughly between 0 and 2


@kernel
def visits_of(offsets: np.ndarray, items: np.ndarray) -> Visits:
    visit_offsets = np.zeros(len(offsets), np.int64)
    rows, distinct = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
    features = np.zeros((len(items), FEATURES), np.float32)
    filled = 0
    for row in range(len(offsets) - 1):
        start, last, first_visit = offsets[row], offsets[row + 1] - 1, filled
        length, reloads, recent_repeats = last + 1 - start, 0, 0.0
        for position in range(last, start - 1, -1):
            item, age = items[position], last - position
            visit = first_visit
            while visit < filled and distinct[visit] != item:
                visit += 1
            if visit == filled:
                filled += 1
                rows[visit], distinct[visit] = row, item
                features[visit, 0] = np.log1p(age) / 2
                features[visit, 1] = age == 0
                features[visit, 2] = 1 / (1 + age)
                features[visit, 3] = np.log1p(visit - first_visit) / 2
            else:
                recent_repeats += 0.7 ** (np.expm1(2 * features[visit, 6]))
            features[visit, 4] += 1
            features[visit, 5] += 0.8**age
            features[visit, 6] = np.log1p(age) / 2  # ends as the age of the item's first event
            features[visit, 7] = position == start
            if position > start and items[position - 1] == items[last]:
                features[visit, 8] = 1  # it has followed the latest item before
            if position < last and items[position + 1] == items[last]:
                features[visit, 9] = 1  # it has led to the latest item
            reloads += position > start and items[position - 1] == item
        latest_count = features[first_visit, 4]
        for visit in range(first_visit, filled):
            features[visit, 10] = features[visit, 4] / length
            features[visit, 4] = np.log(features[visit, 4])
            features[visit, 5] = np.log1p(features[visit, 5])
            features[visit, 11] = np.log(length) / 2
            features[visit, 12] = 2 * (1 - (filled - first_visit) / length)
            features[visit, 13] = 2 * reloads / length
            features[visit, 14] = np.log(latest_count)
            features[visit, 15] = recent_repeats / 2
        visit_offsets[row + 1] = filled
    return Visits(visit_offsets, rows[:filled], distinct[:filled], features[:filled])
