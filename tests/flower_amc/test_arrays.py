import copy
import pickle

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from flower_amc.channel.arrays import entries_of, held_by, record_holding, tensors_of, unchecked

AWKWARD = [np.float32(2)[...], np.eye(3, 4).T, np.zeros((0, 2)), np.arange(5) > 2]


@pytest.mark.parametrize("values", AWKWARD)
def test_we_and_flower_read_each_others_records(values):
    ours = record_holding({"a": torch.from_numpy(values)})
    np.testing.assert_array_equal(ours["a"].numpy(), values, strict=True)
    np.testing.assert_array_equal(tensors_of(ArrayRecord([values]))["0"], values, strict=True)


def test_a_record_is_encoded_only_when_flower_looks_inside():
    """Fails if a release of Flower keeps a record's arrays somewhere else."""
    values = torch.arange(6.0)
    record = record_holding({"0": values})
    assert tensors_of(record)["0"] is values
    assert record.object_id == ArrayRecord([values.numpy()]).object_id
    assert held_by(record) is None


@pytest.mark.parametrize(
    "duplicate", [ArrayRecord.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))]
)
def test_changing_a_record_changes_no_copy_and_no_other_holder(duplicate):
    record = record_holding({"0": torch.zeros(2).double()})
    sharing, copied = record_holding(held_by(record)), duplicate(record)
    record["0"] = Array(np.ones(2))
    assert tensors_of(record)["0"].tolist() == [1, 1]
    assert sharing == copied == ArrayRecord([np.zeros(2)])


def test_an_unchecked_record_is_flowers_own():
    config = unchecked(ConfigRecord, {"a": 1})
    assert unchecked(RecordDict, {"c": config}) == RecordDict({"c": ConfigRecord({"a": 1})})
    assert entries_of(ConfigRecord({"a": 1})) == dict(config)
