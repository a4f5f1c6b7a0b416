"""Clients that differ, their scores, and data that is no radio signal."""

import csv
import json

import numpy as np
import pytest
import torch

from flower_amc.data import load_dataset, render, shared_out
from flower_amc.errors import InputError
from flower_amc.metrics import scoring
from flower_amc.settings.sources import build
from flower_amc.signals.symmetry import turned_at_random
from sim.reports.groups import groups_of
from sim.reports.remarks import remarks_on
from sim.studies.folder import open_study

SMALL = {"data.frames-per-class": 100, "data.frame-length": 400}
LEARNS = {"model.name": "deepset", "optimizer": "adam", "lr": 0.02, "link.kind": "ideal"}


def clients_of(run):
    with (run.path / "clients.csv").open() as file:
        return [
            {k: float(v) if v else None for k, v in row.items()} for row in csv.DictReader(file)
        ]


def as_clients_have(keys):
    settings = build(SMALL | keys)
    return shared_out(load_dataset(settings), settings)


@pytest.mark.parametrize("part", ["train", "validation", "test"])
def test_each_receiver_does_its_own_to_training_and_held_out_frames_alike(part):
    keys = {"clients": 4, "data.classes": "QPSK,BPSK", "receivers.snr-db": [3, 60, 60, 60]}
    keys |= {"receivers.carrier-offset": [0, 0.01, 0, 0], "receivers.dc-offset": [0, 0, 0, 0.75]}
    frames = getattr(as_clients_have(keys | {"receivers.iq-imbalance-db": [0, 0, 6, 0]}), part)
    noisy, turning, uneven, shifted = (
        frames.iq[(frames.owners == client) & (frames.labels == 0)] for client in range(4)
    )
    signal = np.sqrt(2 - np.mean(abs(noisy) ** 4))  # the M2M4 estimate, at unit power
    assert 10 * np.log10(signal / (1 - signal)) == pytest.approx(3, abs=0.7)
    turn = np.angle(np.mean((turning[:, 1:] * turning[:, :-1].conj()) ** 4)) / 4
    assert turn / 2 / np.pi == pytest.approx(0.01, rel=0.01)
    assert 20 * np.log10(uneven.real.std() / uneven.imag.std()) == pytest.approx(6, abs=0.1)
    assert shifted.mean() == pytest.approx(0.75 / 1.25, abs=0.05)
    assert set(frames.snr_db[frames.owners == 0]) == {3}


@pytest.mark.parametrize("partition", ["dirichlet", "snr"])
def test_a_clients_held_out_frames_have_its_mix_of_classes_and_snrs(partition):
    keys = {"clients": 5, "data.snr-min-db": 0, "data.snr-max-db": 18, "data.alpha": 0.2}
    dataset = as_clients_have(keys | {"data.partition": partition, "data.frames-per-class": 500})
    for client in range(5):
        train, test = (part[part.owners == client] for part in (dataset.train, dataset.test))
        counts = [np.bincount(part.labels, minlength=3) for part in (train, test)]
        assert counts[1] == pytest.approx(counts[0] * 2 / 7, abs=5)
        assert partition != "snr" or set(test.snr_db) == set(train.snr_db)


def test_a_poor_receiver_shows_as_the_worst_client_in_one_pass(train, cli, monkeypatch):
    passes, tally = [], scoring.tally
    monkeypatch.setattr(scoring, "tally", lambda *given: passes.append(1) or tally(*given))
    keys = LEARNS | {"clients": 3, "receivers.snr-db": [20, -20, 20], "data.classes": "BPSK,QPSK"}
    run = train("split", keys | {"data.frames-per-class": 150, "rounds": 30, "recalibrate": True})
    rows = clients_of(run)
    assert (rows[0]["accuracy"], rows[2]["accuracy"], len(passes)) == (100, 100, 2)
    assert run.result["accuracy_worst_client"] == rows[1]["accuracy"] < 75
    assert run.accuracy == pytest.approx(sum(r["accuracy"] * r["test_frames"] for r in rows) / 60)
    assert [row["batches"] for row in rows] == [10, 10, 10]
    link = run.result["link"]
    for column, key in (("bits", "bits"), ("airtime_s", "seconds")):
        sent = link["uplink"][key] + link["relay"][key]
        assert sum(row[column] for row in rows) == pytest.approx(sent)
    spent = run.result["energy_j"] - link["downlink"]["joules"]
    assert sum(row["energy_j"] for row in rows) == pytest.approx(spent)
    assert json.loads(cli("evaluate", run.path, "--json").stdout)[0]["accuracy"] == run.accuracy
    assert cli("report", run.path).exit_code == 0
    assert {"clients.png", "holdings.png"} <= {p.name for p in (run.path / "report").iterdir()}


@pytest.mark.parametrize("method", ["fedavg", "local"])
def test_a_client_without_held_out_frames_has_no_score(train, method):
    run = train(method, {"model.name": "deepset", "clients": 30, "rounds": 1})
    unscored = [row for row in clients_of(run) if row["accuracy"] is None]
    assert len(unscored) == run.result["clients_unscored"] >= 18
    assert {row["test_frames"] for row in unscored} == {0}
    assert np.sum(run.result["confusion"]) == 12


def test_evaluate_does_not_give_a_personal_model_another_clients_classes(train, cli):
    run = train("local", {"model.name": "deepset", "data.partition": "dirichlet", "clients": 4})
    assert cli("evaluate", run.path, "--over", "data.snr-db=5,15").exit_code == 0
    done = cli("evaluate", run.path, "--set", "data.frames-per-class=30")
    assert (done.exit_code, "another client's classes" in done.output) == (2, True)


def test_a_remark_names_skew_only_where_there_is_some(train):
    keys = {"link.kind": "ideal", "model.name": "deepset", "clients": 6, "lr": 1e-9}
    keys |= {"data.frames-per-class": 100, "data.alpha": 0.01}
    for partition in ("iid", "dirichlet"):
        study = open_study(train("fedavg", keys | {"data.partition": partition}).path)
        assert ("skew" in remarks_on(groups_of(study))[0]) == (partition != "iid")


def test_each_client_can_have_a_file(train, tmp_path, cli, tiny_file):
    rng = np.random.default_rng(0)
    for name, labels in (("a", ["BPSK", "16QAM"] * 10), ("b", ["qam16", "QPSK"] * 20)):
        np.savez(tmp_path / f"{name}.npz", X=rng.normal(size=(len(labels), 2, 128)), y=labels)
    files = ("--set", "data.source=a.npz,b.npz", "--engine", "inline", "--out", "own")
    assert cli("run", tiny_file, *files).exit_code == 0
    run = open_study(tmp_path / "own").runs["."]
    held = [[row[f"frames of {c}"] for c in run.result["classes"]] for row in clients_of(run)]
    assert (run.result["classes"], held) == (["16QAM", "BPSK", "QPSK"], [[7, 7, 0], [14, 0, 14]])
    assert [row["test_frames"] for row in clients_of(run)] == [4, 8]
    assert json.loads(cli("evaluate", "own", "--json").stdout)[0]["accuracy"] == run.accuracy
    with pytest.raises(InputError, match="2 files for 3 clients"):
        train(changes={"data.source": list(run.settings.data.source), "clients": 3})


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("[(labels == c).nonzero()[0] for c in range(clients)]", None),
        ("[[0], [1]]", "must return 3 arrays"),
        ("[[0], [1], []]", "gives client 2 no frame"),
        ("[[0], [1], [1]]", "to two clients"),
        ("[[0], [1], [999]]", "from 0 to 41"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_partition_can_be_a_plugin(train, tmp_path, body, fault):
    (tmp_path / "p.py").write_text(f"def mine(labels, clients): return {body}")
    keys = {"data.partition": f"{tmp_path}/p.py:mine", "clients": 3, "model.name": "deepset"}
    if fault:
        with pytest.raises(InputError, match=fault):
            train(changes=keys)
    else:
        assert train(changes=keys).result["label_skew"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("shape", "model"),
    [((12, 12), "resnet18"), ((9, 11, 3), "resnet18"), ((3, 20), "cnn1d"), ((5,), "mlp")],
)
def test_any_array_trains_as_it_is_with_its_own_test_file(train, tmp_path, cli, shape, model):
    rng = np.random.default_rng(0)
    for name, count in (("train", 80), ("test", 30)):
        labels = np.arange(count) % 2  # the classes differ in their scale alone
        values = (rng.uniform(1, 2, (*shape, count)) * (1 + 3 * labels)).T.reshape(count, *shape)
        np.savez(tmp_path / f"{name}.npz", X=values, y=labels)
    keys = {"data.view": "raw", "data.source": "train.npz", "data.test-source": "test.npz"}
    keys |= {"data.frames-per-class": None, "data.frame-length": None, "recalibrate": True}
    rounds = 60 if model == "mlp" else 10
    run = train("split", LEARNS | keys | {"model.name": model, "rounds": rounds})
    assert (run.accuracy, np.sum(run.result["confusion"])) == (100, 30)
    assert sum(row["frames"] for row in clients_of(run)) == 72
    assert json.loads(cli("evaluate", run.path, "--json").stdout)[0]["frames"] == 30
    assert (
        json.loads(cli("classify", run.path, "test.npz", "--json").stdout)["labels"]
        == ["0", "1"] * 15
    )
    assert cli("evaluate", run.path, "--set", "data.source=test.npz").exit_code == 0
    with pytest.raises(InputError, match="are training frames too"):
        train(changes=keys | {"data.test-source": "train.npz"})


@pytest.mark.parametrize(("classes", "count"), [(["QPSK"], 8), (["AM-SSB", "FM"], 4)])
def test_symmetry_turns_and_mirrors_samples_and_their_image_alike(classes, count):
    iq = np.random.default_rng(0).normal(0, 0.5, (1, 60)).view(complex).astype("c8").repeat(99, 0)
    samples, images = (
        turned_at_random(render(iq, view), classes, np.random.default_rng(1))
        for view in ("iq", "image")
    )
    turned = torch.complex(samples[:, 0], samples[:, 1])
    torch.testing.assert_close(render(turned, "image"), images)
    expected = [each * 1j**n for each in (iq[0, 0], iq[0, 0].conj()) for n in range(4)][:count]
    assert set(turned[:, 0].tolist()) == set(map(complex, expected))


@pytest.mark.parametrize("method", ["split", "central"])
def test_it_reaches_a_clients_batch_and_the_servers(train, method):
    keys = {"model.name": "cnn1d", "link.kind": "ideal"}
    plain, turned = (train(method, keys | {"data.augment": a}) for a in ("none", "symmetry"))
    assert plain.history[-1]["loss"] != turned.history[-1]["loss"]
