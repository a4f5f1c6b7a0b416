"""What a run of preset `field` calls recordings that komm makes, and how long a large one takes."""

import argparse
import resource
import tempfile
from collections import Counter
from pathlib import Path

import komm
import numpy as np
from commands import timed
from run import print_table
from scipy import signal

import sim
from flower_amc.settings import DataSettings
from sim.trained.classify import classify, open_for

RECORDINGS, SYMBOLS = 50, 2000
POINTS = {
    "OOK": komm.ASKConstellation(2),
    "4ASK": komm.ASKConstellation(4),
    "BPSK": komm.PSKConstellation(2),
    "QPSK": komm.PSKConstellation(4),
    "8PSK": komm.PSKConstellation(8),
    "16QAM": komm.QAMConstellation(16),
    "PAM4": komm.PAMConstellation(4),
    "64QAM": komm.QAMConstellation(64),
    "16APSK": komm.APSKConstellation((4, 12), (1, 2.6), (1 / 8, 1 / 24)),
}


def noise(rng, count):
    return rng.normal(size=2 * count).view(complex) / 2**0.5


def turning(rng, count, most):
    return np.exp(2j * np.pi * (rng.random() + rng.uniform(-most, most) * np.arange(count)))


def modulated(rng, name, rate):
    if name == "4FSK":
        return np.exp(
            0.5j * np.pi * rng.choice([-3, -1, 1, 3], SYMBOLS).repeat(rate).cumsum() / rate
        )
    sent = rng.choice(POINTS[name].matrix.ravel(), SYMBOLS + 40) + 0j
    taps = komm.RaisedCosinePulse(rng.uniform(0.15, 0.7)).root().taps(rate, span=(-10, 10))
    samples = signal.upfirdn(taps, sent, rate)[20 * rate + rng.integers(rate) :][: SYMBOLS * rate]
    return samples / np.sqrt(np.mean(abs(samples) ** 2))


def recording(rng, name):
    count, rate = int(2 ** rng.uniform(11, 17)), round(2 * 20 ** rng.random())
    if name == "noise":
        taps = signal.firwin(65, rng.uniform(0.1, 0.9)) if rng.random() < 0.5 else [1.0]
        return signal.lfilter(taps, 1, noise(rng, count))
    if name == "tone":
        return turning(rng, count, 0.5) * 10 ** (rng.uniform(-10, 50) / 20) + noise(rng, count)
    samples = modulated(rng, name, rate) * turning(rng, SYMBOLS * rate, 0.15)
    samples += noise(rng, len(samples)) * (rate / 10 ** (rng.uniform(15, 30) / 10)) ** 0.5
    return (samples + rng.uniform(0, 0.5) * turning(rng, 1, 0)) * 10 ** rng.uniform(-4, 4)


def verdicts(run, folder):
    rng, rows, file = np.random.default_rng(0), {}, folder / "a.cf32"

    def verdict_on(name):
        recording(rng, name).astype("c8").tofile(file)
        return classify(run, open_for(run, file, DataSettings(source=str(file))))[0]["verdict"]

    for name in (*POINTS, "4FSK", "noise", "tone"):
        counts = Counter(verdict_on(name) for _ in range(RECORDINGS)).most_common()
        rows[name] = {"verdicts": ", ".join(f"{count} {verdict}" for verdict, count in counts)}
    print_table("recordings", rows)


def gigabyte(run, folder):
    samples = modulated(np.random.default_rng(0), "QPSK", 4).astype("c8").view("f4")
    block = samples + 0.03 * np.random.default_rng(1).standard_normal(len(samples), "f4")
    with (folder / "a.cf32").open("wb") as file:
        file.writelines([block.tobytes()] * (10**9 // block.nbytes))
    seconds, result = timed("classify", run.path, folder / "a.cf32")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    row = {
        "seconds": f"{seconds:.0f}",
        "GB at the peak": f"{peak:.2f}",
        "verdict": result["verdict"],
    }
    print_table("1 GB", {"float32": row})


def main():
    parts = {part.__name__: part for part in (verdicts, gigabyte)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](sim.open_run(arguments.run), Path(folder))


if __name__ == "__main__":
    main()
