"""Results that may come in any order along an axis, such as those of a top-k that does not sort."""

import numpy as np

from goldenctl.tensors.dtypes import Array


def in_golden_order(values: Array, chosen: Array, own: Array, candidates: int) -> Array:
    """Moves each dumped value to the place that its dumped index in `chosen` has among the golden's `own` indices.

    So values and indices stay pairs. Values whose indices the golden lacks take the places that are left.
    """
    count = values.shape[-1]
    place_of = np.full((*own.shape[:-1], candidates), count)
    np.put_along_axis(place_of, own.astype(np.intp), np.arange(count), -1)
    places = np.take_along_axis(place_of, chosen.astype(np.intp).clip(0, candidates - 1), -1)
    is_free = np.ones((*own.shape[:-1], count + 1), bool)
    np.put_along_axis(is_free, places, False, -1)
    ordered, sources = np.empty_like(values), np.argsort(places, kind="stable")
    targets = np.argsort(is_free[..., :count], kind="stable")
    np.put_along_axis(ordered, targets, np.take_along_axis(values, sources, -1), -1)
    return ordered
