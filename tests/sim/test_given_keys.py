"""What you set is what runs."""

import pytest
import torch

import sim
from flower_amc.errors import InputError
from flower_amc.settings import load_settings
from sim.reports.groups import groups_of
from sim.reports.remarks import remarks_on
from sim.reports.wording import held_equal
from sim.studies import study as studies


@pytest.fixture
def planned(monkeypatch):
    monkeypatch.setattr(studies, "start", lambda kind, cells, *_: [c.settings for c in cells])


def test_a_files_keys_reach_every_method_of_a_comparison(tiny_file, tmp_path, weights):
    own = '\nmethod = "fedavg"\nlocal-steps = 3\nstrategy.send = "updates"'
    tiny_file.write_text(tiny_file.read_text() + own)
    methods, out = ["fedavg", "fedprox"], tmp_path / "c"
    study = sim.compare(tiny_file, {"strategy.mu": 0}, methods=methods, engine="inline", out=out)
    torch.testing.assert_close(*map(weights, study.runs.values()), rtol=0, atol=0)
    groups = groups_of(study)
    assert "These ended with identical models: fedavg; fedprox." in remarks_on(groups)
    assert held_equal(groups).endswith("18 training batches. Not equal: traffic and power.")


def test_held_equal_names_what_differs(tiny, tmp_path):
    keys = tiny | {"recalibrate": None, "rounds": 1}
    study = sim.compare("quick", keys, methods=["split", "fedavg"], engine="inline", out=tmp_path)
    unequal = held_equal(groups_of(study)).partition("Not equal")[2]
    assert "local-steps: split 1, fedavg 2" in unequal
    assert "BatchNorm" not in unequal
    assert "training batches (1 to 4)" in unequal


def test_what_a_stored_run_worked_out_follows_a_change_and_what_it_was_given_stays(train, planned):
    stored = train("fedprox", {"strategy.mu": 1, "recalibrate": None}).path / "settings.toml"
    cells = sim.sweep(stored, over={"fedavg-local-steps": [2, 7]})
    assert [settings.local_steps for settings in cells] == [2, 7]
    (split,) = sim.sweep(stored, method="split")
    assert (split.local_steps, split.recalibrate, split.strategy) == (1, True, {})
    assert split.threads.client == 1
    given = train("split", {"local-steps": 1}).path / "settings.toml"
    assert sim.sweep(given, method="fedavg")[0].local_steps == 1


def test_so_does_what_a_run_of_format_1_worked_out(root, planned):
    (fedavg,) = sim.sweep(root / "tests/format-1/finished/settings.toml", method="fedavg")
    assert (fedavg.local_steps, fedavg.recalibrate) == (25, True)
    assert sim.sweep(root / "tests/format-1/finished/settings.toml", method="split")[0].recalibrate


def test_frames_per_class_sizes_the_training_frames_of_lean(planned):
    assert sim.sweep("lean", {"data.frames-per-class": 50})[0].data.frames_per_client is None


@pytest.mark.parametrize(
    ("over", "keys", "why"),
    [
        ({"data.alpha": [1, 2]}, {}, "data.partition is iid"),
        ({"uplink.bits": [4, 8]}, {}, "the uplink is analog"),
        ({"link.keep": [0.1, 0.2]}, {}, "codec is none"),
        ({"model.width": [4, 8]}, {"model.name": "pet-cgdnn"}, "published size"),
        ({"relay.snr-db": [0, 9]}, {"method": "fedavg"}, "does not use the relay"),
        ({"fedavg-local-steps": [2, 3]}, {"method": "fedavg", "local-steps": 9}, "is given"),
    ],
)
def test_a_varied_key_that_can_change_no_cell_is_refused(planned, over, keys, why):
    with pytest.raises(InputError, match=f"Varying '{next(iter(over))}'.*{why}"):
        sim.sweep("quick", keys, over=over)


def test_one_that_changes_some_cells_is_not(planned):
    assert len(sim.sweep(over={"link.bits": [4, 8], "downlink.kind": ["analog", "digital"]})) == 4


def test_a_run_names_a_key_without_effect_and_a_sweep_that_it_left_alone(cli, tiny_file):
    tiny_file.write_text(tiny_file.read_text() + "\n[sweep]\nseeds = 2")
    done = cli("run", tiny_file, "--engine", "inline", "--set", "uplink.bits=4")
    assert "uplink.bits had no effect: the uplink is analog." in done.stdout
    assert done.stdout.count("had no effect") == 1
    assert "the [sweep] table" in done.stderr


def test_classes_that_are_the_same_signal_are_refused(train):
    with pytest.raises(InputError, match="same signal as 2FSK"):
        train(changes={"data.classes": "2FSK,4FSK"})
    assert train(changes={"data.classes": "2FSK,4FSK", "data.samples-per-symbol": 2}).accuracy


def test_rounds_that_no_aggregation_took_in_are_counted_and_their_batches_are_not(train):
    keys = {"clients": 7, "strategy.num-malicious-nodes": 1, "model.name": "deepset"}
    result = train("flwr.serverapp.strategy:Bulyan", keys, dropout=0.5).result
    assert (result["rounds"], result["rounds_unchanged"], result["steps"]) == (3, 3, 0)


def test_loaded_settings_leave_a_replaced_methods_own_keys_behind_too(planned):
    fedprox = load_settings("quick", {"strategy.mu": 1}, method="fedprox")
    assert sim.sweep(load_settings(fedprox, method="split"))[0].strategy == {}
