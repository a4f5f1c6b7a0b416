import itertools

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from flower_amc.channel import ChannelGrid, Mark, channel_mod, mark
from flower_amc.errors import RunError
from flower_amc.settings.sources import build
from sim.engines.grid import EventGrid
from sim.engines.host import Simulation
from sim.engines.inline import Inline

# Noise variances: 0.1 up, 0.01 down, 0.001 on the relay.
SETTINGS = build({"link.power": "paper", "downlink.snr-db": 0, "relay.snr-db": 10})
SIZE = 100_000


def exchange(down=None, up=None, mods=(channel_mod,), pushed=False):
    """Send zeros to two clients, which reply with zeros. Returns what each side got."""
    app, seen = ClientApp(mods=list(mods)), []

    def zeros(kind):
        content = RecordDict({"any name": ArrayRecord([np.zeros(SIZE, "f4")])})
        if kind:
            mark(content, "any name", kind)
        return content

    @app.train()
    def reply(message, context):
        seen.append(message.content["any name"].to_numpy_ndarrays()[0])
        return Message(zeros(up), reply_to=message)

    simulation = Simulation(lambda: app, 2, {})
    grid, content = ChannelGrid(EventGrid(Inline(simulation), simulation), SETTINGS), zeros(down)
    messages = [Message(content, node, "train") for node in grid.get_node_ids()]
    replies = (
        grid.pull_messages(grid.push_messages(messages))
        if pushed
        else grid.send_and_receive(messages)
    )
    got = [r.content["any name"].to_numpy_ndarrays()[0] for r in replies if "any name" in r.content]
    return seen, got, [usage.values / SIZE for usage in grid.ledger.values()]


@pytest.mark.parametrize(
    ("down", "up", "variances", "booked"),
    [
        (None, None, (0.01, 0.1), [2, 2, 0]),
        (Mark.BROADCAST, None, (0.01, 0.1), [2, 1, 0]),
        (Mark.RELAY, Mark.RELAY, (0, 0.001), [0, 0, 2]),
        (Mark.SCORING, Mark.SCORING, (0, 0), [0, 0, 0]),
        (Mark.DIGITAL, None, (0, 0.1), [2, 2, 0]),
        (None, Mark.AIR_SUM, (0.01, 0.1), [1, 2, 0]),
    ],
)
def test_each_mark_gets_its_hops_noise_and_its_booking(down, up, variances, booked):
    seen, got, values = exchange(down, up)
    assert (np.var(seen[-1]), np.var(got[-1])) == pytest.approx(variances, rel=0.03)
    assert values == booked


@pytest.mark.parametrize("pushed", [False, True])
def test_no_two_transmissions_share_their_noise(pushed):
    seen, got, values = exchange(Mark.BROADCAST, pushed=pushed)
    assert np.abs(np.corrcoef([*seen, *got]) - np.eye(4)).max() < 0.02
    assert values == [2, 1, 0]


def test_a_client_without_the_mod_is_an_error():
    with pytest.raises(RunError, match="went round the link"):
        exchange(mods=())


def echoing(changes):
    """A grid whose two clients send back what they got."""
    app = ClientApp(mods=[channel_mod])
    app.train()(lambda message, _: Message(message.content, reply_to=message))
    simulation = Simulation(lambda: app, 2, {})
    grid = ChannelGrid(EventGrid(Inline(simulation), simulation), build(changes))

    def ask(*contents):
        nodes = itertools.cycle(grid.get_node_ids())
        messages = [Message(content, next(nodes), "train") for content in contents]
        return [reply.content for reply in grid.send_and_receive(messages)]

    return grid, ask


@pytest.mark.parametrize(
    ("record", "bits"),
    [
        (MetricRecord({"loss": 0.5, "frames": 70}), 0),
        (MetricRecord({"weights": [0.1] * 1000}), 64_000),
        (ConfigRecord({"signs": [True, False] * 500}), 1000),
        (ConfigRecord({"blob": bytes(range(256))}), 2048),
        (ConfigRecord({f"w{n}": 0.1 for n in range(100)}), 6400),
        (MetricRecord({"losses": [0.1] * 1000}), 64_000),
    ],
)
def test_a_few_plain_numbers_are_free_and_many_are_booked(record, bits):
    grid, ask = echoing({"local-steps": 25})
    assert ask(RecordDict({"plain": record}))[0]["plain"] == record
    assert [usage.bits for usage in grid.ledger.values()] == [bits, bits, 0]


def test_an_array_of_text_arrives_and_is_booked():
    grid, ask = echoing({})
    (reply,) = ask(RecordDict({"a": ArrayRecord([np.array([b"QPSK", b"BPSK"]), np.ones(3)])}))
    assert reply["a"]["0"].numpy().tolist() == [b"QPSK", b"BPSK"]
    assert grid.ledger["uplink"].values == 8 + 3


def to_all(values):
    content = RecordDict({"w": ArrayRecord([np.float32(values)])})
    mark(content, "w", Mark.BROADCAST)
    return content


def test_two_broadcasts_in_turn_are_each_booked_once():
    grid, ask = echoing({"link.kind": "digital"})
    ask(*[to_all([1, 2]), to_all([3, 4])] * 3)
    assert grid.ledger["downlink"].bits == 2 * 2 * 32


@pytest.mark.parametrize("codec", ["topk", "randk"])
def test_all_hear_one_code_of_a_broadcast_and_its_error_is_fed_back_once(codec):
    keys = {"link.kind": "digital", "downlink.codec": codec, "downlink.keep": 0.25}
    _, ask = echoing(keys | {"downlink.error-feedback": True})
    sent, heard = np.float32([1, 2, 3, 4]), []
    for number in range(200):
        # The second client misses every other one, and must still get what the first does.
        replies = [reply["w"]["0"].numpy() for reply in ask(*[to_all(sent)] * (1 + number % 2))]
        assert np.array_equal(replies[0], replies[-1])
        heard.append(replies[0])
    assert np.mean(heard, axis=0) == pytest.approx(sent, rel=0.08)
