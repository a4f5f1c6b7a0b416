import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flower_amc.data import load_dataset, partition
from flower_amc.data.names import spelling_free
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings
from flower_amc.settings.sources import build

SMALL = {"data.frames-per-class": 300, "data.frame-length": 16}
DATASET = load_dataset(build(SMALL, {"data.snr-min-db": 0, "data.snr-max-db": 8}))


def shares(kind, clients, alpha=0.5, seed=0):
    return partition(DATASET.train, DataSettings(partition=kind, alpha=alpha), clients, seed)


def test_generated_frames_split_70_10_20_by_class_and_share_nothing():
    parts = DATASET.train, DATASET.validation, DATASET.test
    assert [np.bincount(p.labels).tolist() for p in parts] == [[210] * 3, [30] * 3, [60] * 3]
    assert len({frame.tobytes() for part in parts for frame in part.iq}) == 900
    assert np.unique(DATASET.test.snr_db).tolist() == [0, 2, 4, 6, 8]


def test_test_frames_do_not_depend_on_the_amount_of_training_data():
    more = load_dataset(build(SMALL, {"data.frames-per-client": 7, "clients": 5}))
    assert len(more.train) == 35
    assert np.array_equal(more.test.iq, load_dataset(build(SMALL)).test.iq)


@given(
    st.sampled_from(["iid", "dirichlet", "quantity", "snr"]),
    st.integers(1, 630),
    st.floats(1e-3, 100),
    st.integers(0, 9),
)
def test_every_frame_has_one_owner_and_every_client_a_frame(kind, clients, alpha, seed):
    rows = shares(kind, clients, alpha, seed)
    assert len(rows) == clients
    assert min(map(len, rows)) >= 1
    assert sorted(np.concatenate(rows)) == list(range(630))


def test_each_skew_skews_what_it_names():
    def purity(kind):
        return sum(np.bincount(DATASET.train.labels[r]).max() for r in shares(kind, 10, 0.05)) / 630

    assert purity("dirichlet") > 0.7 > 0.5 > purity("iid")
    assert np.std([len(rows) for rows in shares("quantity", 10)]) > 30
    assert [set(DATASET.train.snr_db[r]) for r in shares("snr", 5)] == [{0}, {2}, {4}, {6}, {8}]


def test_sizes_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="more clients"):
        shares("iid", 631)
    with pytest.raises(InputError, match="GB of memory"):
        load_dataset(build({"data.frames-per-class": 10**9}))


def test_class_names_match_whatever_their_spelling():
    assert len({spelling_free(name) for name in ("16QAM", "QAM16", "16-qam", " qam_16")}) == 1
    assert (
        len({spelling_free(name) for name in ("16QAM", "64QAM", "1", "-1", "AM-SSB", "AM-DSB")})
        == 6
    )


def test_few_frames_still_span_a_range_of_snrs():
    keys = {"data.frames-per-class": 50, "data.snr-min-db": -20, "data.snr-max-db": 18}
    assert load_dataset(build(SMALL, keys)).test.snr_db.mean() == pytest.approx(-1, abs=1)
