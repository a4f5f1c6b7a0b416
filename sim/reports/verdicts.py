"""What `classify` found, on standard output."""

from collections.abc import Mapping
from typing import Any

from sim.reports.console import print_table
from sim.reports.table import Table, number


def _remarks(burst: Mapping[str, Any]) -> str:
    done = [f"resampled by {burst['resampled_by']:.4g}"] * (burst["resampled_by"] != 1)
    done += [f"shifted by {burst['shifted_by']:+.4f} cycles a sample"] * bool(burst["shifted_by"])
    return burst["reason"] or ", ".join(done)


def print_verdicts(result: Mapping[str, Any], with_frames: bool) -> None:
    if with_frames:
        print("frame\tlabel\tconfidence")
        for at, (label, confidence) in enumerate(
            zip(result["labels"], result["confidences"], strict=True)
        ):
            print(f"{at}\t{label}\t{confidence:.3f}")
    if with_frames and result["bursts"]:
        columns = ["recording", "start", "length", "annotation", "verdict", "probability", "remark"]
        rows = [
            [
                burst["recording"],
                *(number(burst[key], ",d") for key in ("start", "length")),
                burst["annotation"] or "",
                burst["verdict"],
                number(burst["confidence"], ".3f"),
                _remarks(burst),
            ]
            for burst in result["bursts"]
        ]
        print_table(Table("bursts", "Bursts, in samples", columns, rows))
    frames = sum(label != "unknown" for label in result["labels"])
    why = result["reason"] or f"mean probability {result['confidence']:.3f} over {frames:,} frames"
    print(f"Verdict: {result['verdict']} ({why})")
