"""A round's two steps, with a strategy of `flwr.server.strategy`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from flwr import common
from flwr.app import ArrayRecord, ConfigRecord
from flwr.server import SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import QFedAvg

from flower_amc.channel.arrays import record_holding, tensors_of
from flower_amc.errors import RunError
from flower_amc.strategy.adapter.new_api import Order, Outcome
from flower_amc.strategy.payloads import Weights
from flower_amc.strategy.rounds import Round

_NEW_KEYS = {
    "learning_rate": "lr",
    "proximal_mu": "proximal-mu",
    "dpfedavg_clip_norm": "clipping_norm",
}


def parameters_for(strategy: Any, weights: Weights) -> common.Parameters:
    """FedAvgAndroid has an encoding of its own."""
    encode = getattr(strategy, "ndarrays_to_parameters", common.ndarrays_to_parameters)
    return encode([tensor.numpy(force=True) for tensor in weights.values()])


class _Proxy(ClientProxy):
    def __init__(self, client: int) -> None:
        super().__init__(str(client))
        self.node_id = client

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        raise RunError("A Flower strategy must return its instructions from configure_fit.")

    evaluate = get_parameters = get_properties = reconnect = fit


class _PresentClients(SimpleClientManager):
    def __init__(self, clients: Sequence[int]) -> None:
        super().__init__()
        for client in clients:
            self.register(_Proxy(client))

    def wait_for(self, num_clients: int, timeout: int = 0) -> bool:
        return len(self) >= num_clients  # no more will come


class OldApi:
    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy
        self._decode = getattr(strategy, "parameters_to_ndarrays", common.parameters_to_ndarrays)
        self._lends_loss = isinstance(strategy, QFedAvg) and strategy.evaluate_fn is None

    def first_weights(self, clients: int) -> ArrayRecord | None:
        own = self.strategy.initialize_parameters(_PresentClients(range(clients)))
        return own and self._record(own)

    def _record(self, parameters: common.Parameters) -> ArrayRecord:
        arrays = enumerate(self._decode(parameters))
        return record_holding({str(at): torch.from_numpy(np.array(array)) for at, array in arrays})

    def configure(self, round: Round, arrays: ArrayRecord, config: ConfigRecord) -> list[Order]:
        now, records, orders = parameters_for(self.strategy, tensors_of(arrays)), {}, []
        for proxy, asked in self.strategy.configure_fit(
            round.number, now, _PresentClients(round.clients)
        ):
            if "dpfedavg_noise_stddev" in asked.config:
                raise RunError("Clients add no noise: leave strategy.server-side-noising true.")
            if id(asked.parameters) not in records:
                records[id(asked.parameters)] = self._record(asked.parameters)
            own = {_NEW_KEYS.get(key, key): value for key, value in asked.config.items()}
            orders.append(
                Order(proxy.node_id, records[id(asked.parameters)], {**config, **own}, proxy)
            )
        return orders

    def aggregate(
        self, number: int, outcomes: Sequence[Outcome], missing: int
    ) -> ArrayRecord | None:
        if self._lends_loss and outcomes:  # it asks for that of the weights that it sent
            loss = np.average(
                [o.losses[0] for o in outcomes], weights=[o.examples for o in outcomes]
            )
            self.strategy.evaluate_fn = lambda *_: (float(loss), {})
        results = [(outcome.order.original, self._result(outcome)) for outcome in outcomes]
        failures = [TimeoutError("it missed the deadline")] * missing
        parameters, _ = self.strategy.aggregate_fit(number, results, failures)
        return parameters and self._record(parameters)

    def _result(self, outcome: Outcome) -> common.FitRes:
        metrics: dict[str, Any] = {"train_loss": float(np.mean(outcome.losses))}
        if outcome.clipped is not None:
            metrics |= {"norm_bit": outcome.clipped, "dpfedavg_norm_bit": not outcome.clipped}
        parameters = parameters_for(self.strategy, outcome.weights)
        return common.FitRes(
            common.Status(common.Code.OK, ""), parameters, outcome.examples, metrics
        )
