import numpy as np
import pytest
from flower_amc.channel.transmission import transmit
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp

from flower_amc.channel import ChannelGrid, Mark, channel_mod, mark
from flower_amc.errors import RunError
from flower_amc.link import Link, Usage
from flower_amc.settings.sources import build
from sim.engines.grid import EventGrid, Inline
from sim.engines.host import Simulation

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


def test_a_link_that_reuses_its_buffer_does_not_change_what_arrived_before():
    class Reusing(Link):
        buffer = np.zeros(3, "f4")

        def carry(self, arrays, rng):
            return [np.add(arrays[0], 1, out=self.buffer)], Usage()

    link = Reusing(SETTINGS.uplink)
    arrived = [transmit({"x": np.full(3, n, "f4")}, link, None)[0]["x"] for n in (0, 5)]
    assert [values[0] for values in arrived] == [1, 6]
