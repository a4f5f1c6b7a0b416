import os
import pickle

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, RecordDict

from flower_amc.channel.arrays import record_holding, tensors_of
from sim.engines.lanes import Lane, MemoryLane
from sim.engines.wire import freeze, thaw


@pytest.fixture(params=["object store", "memory"])
def ends(request):
    if request.param == "object store":
        return Lane(), Lane()
    if not hasattr(os, "memfd_create"):
        pytest.skip("needs Linux")
    driver, address = MemoryLane.create()
    worker = MemoryLane.join(*address)
    assert isinstance(worker, MemoryLane)
    return driver, worker


def carried(value):
    return pickle.loads(pickle.dumps(value, 5))


def parcel(record):
    return (None, freeze(RecordDict({"record": record})), None), None


def contents(parcels):
    records = [thaw(content)["record"] for (_, content, _), _ in parcels]
    return [{name: t.numpy() for name, t in tensors_of(record).items()} for record in records]


def any_parcel(rng):
    shapes = [rng.integers(0, 40, rng.integers(4)) for _ in range(rng.integers(1, 5))]
    arrays = [np.array(rng.uniform(0, 9, s), rng.choice(["u1", "f4", "c16"])).T for s in shapes]
    held = {str(number): torch.from_numpy(array) for number, array in enumerate(arrays)}
    return parcel(record_holding(held) if rng.random() < 0.5 else ArrayRecord(arrays))


def test_whatever_crosses_arrives_and_stays_as_it_was_sent(ends):
    (driver, worker), rng = ends, np.random.default_rng(0)
    recent, sent, arrived = [], [], []
    for _ in range(200):
        # Some parcels come again, and the freed ones' ids are reused.
        recent = [*recent[-2:], any_parcel(rng)]
        call = [recent[at] for at in rng.integers(len(recent), size=3)]
        replies = [any_parcel(rng)]
        arrived += contents(worker.fetch_call(*carried(driver.stow_call(call))))
        arrived += contents(driver.fetch_replies(carried(worker.stow_replies(replies))))
        sent += carried(contents(call + replies))
    np.testing.assert_equal(arrived, sent)
    assert [a.dtype for r in arrived for a in r.values()] == [
        a.dtype for r in sent for a in r.values()
    ]


def test_a_broadcast_crosses_once(ends):
    driver, record = ends[0], record_holding({"weights": torch.ones(9)})
    calls = [driver.stow_call([parcel(record), parcel(record)]) for _ in range(2)]
    assert [[place is not None for place in call[1].values()] for call in calls] == [
        [True],
        [False],
    ]
