import copy
import pickle

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord

from flower_amc.channel.arrays import held_by, record_holding, values_of

AWKWARD = [np.float32(2)[...], np.eye(3, 4).T, np.zeros((0, 2)), np.arange(5) > 2]


@pytest.mark.parametrize("values", AWKWARD)
def test_we_and_flower_read_each_others_records(values):
    np.testing.assert_array_equal(record_holding({"a": values})["a"].numpy(), values, strict=True)
    np.testing.assert_array_equal(values_of(ArrayRecord([values]))["0"], values, strict=True)


def test_a_record_is_encoded_only_when_flower_looks_inside():
    """Fails if a release of Flower keeps a record's arrays somewhere else."""
    values = np.arange(6.0)
    record = record_holding({"0": values})
    assert values_of(record)["0"] is values
    assert not values.flags.writeable
    assert record.object_id == ArrayRecord([values]).object_id
    assert held_by(record) is None


@pytest.mark.parametrize(
    "duplicate", [ArrayRecord.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))]
)
def test_changing_a_record_changes_no_copy_and_no_other_holder(duplicate):
    record = record_holding({"0": np.zeros(2)})
    sharing, copied = record_holding(held_by(record)), duplicate(record)
    record["0"] = Array(np.ones(2))
    assert values_of(record)["0"].tolist() == [1, 1]
    assert sharing == copied == ArrayRecord([np.zeros(2)])
