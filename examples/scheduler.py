"""A scheduler of one's own."""

from math import log2

from strategies.fedavg import FedeAMC


class QuickestFirst(FedeAMC):
    """FedAvg on the clients that will be done soonest, by their channel and their processor."""

    remembers = ()

    def play_round(self, round):
        hop, speeds = self.settings.uplink, self.settings.devices.gflops
        bits = 32 * sum(tensor.numel() for tensor in self.weights.values())

        def seconds(client):
            snr = 10 ** (hop.reference_snr_db / 10) * round.gain(client)
            sending = self.settings.participants * bits / (hop.bandwidth_hz * log2(1 + snr))
            return sending + 0.01 / speeds[client % len(speeds)]  # 10 MFLOP a round

        present = filter(round.is_in, range(self.settings.clients))
        round.clients = sorted(present, key=seconds)[: self.settings.participants]
        return super().play_round(round)
