"""Send named arrays over a link."""

from collections.abc import Mapping

import numpy as np

from flower_amc.link import Link, Usage
from flower_amc.link.kinds import KINDS
from flower_amc.models.weights import is_variance

Arrays = Mapping[str, np.ndarray]


def flat_floats(arrays: Arrays) -> dict[str, np.ndarray]:
    """The arrays that the link disturbs, each as a flat run of real values."""
    floats = {}
    for name, array in arrays.items():
        if array.dtype.kind in "fc" and array.size:
            flat = array.ravel().view(array.real.dtype)
            floats[name] = flat.astype(np.float32) if flat.itemsize < 4 else flat
    return floats


def restored(sent: Arrays, names: list[str], flats: list[np.ndarray]) -> dict[str, np.ndarray]:
    """`sent`, with the arrays in `names` replaced by what arrived of them."""
    received = dict(sent)
    for name, flat in zip(names, flats, strict=True):
        like = sent[name]
        values = np.abs(flat) if is_variance(name) else flat
        received[name] = (
            np.ascontiguousarray(values, like.real.dtype).view(like.dtype).reshape(like.shape)
        )
    return received


def transmit(
    arrays: Arrays, link: Link, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], Usage]:
    """One transmission. Integers, such as labels, arrive intact at their digital cost."""
    floats = flat_floats(arrays)
    usage = link.side_usage(sum(a.size for name, a in arrays.items() if name not in floats))
    if not floats:
        return dict(arrays), usage
    with np.errstate(all="ignore"):  # a diverging run sends infinities, which is a result
        flats, carried = link.carry(list(floats.values()), rng)
    if type(link) not in KINDS.values():  # a plug-in might write to the same buffer next time
        flats = [flat.copy() for flat in flats]
    return restored(arrays, list(floats), flats), usage.plus(carried)


def transmit_in_blocks(
    arrays: Arrays, link: Link, rng: np.random.Generator, rows: int
) -> tuple[dict[str, np.ndarray], Usage]:
    received, usage = {name: np.empty_like(array) for name, array in arrays.items()}, Usage()
    for start in range(0, max(map(len, arrays.values())), rows):
        block = slice(start, start + rows)
        arrived, cost = transmit({name: a[block] for name, a in arrays.items()}, link, rng)
        for name, values in arrived.items():
            received[name][block] = values
        usage = usage.plus(cost)
    return received, usage
