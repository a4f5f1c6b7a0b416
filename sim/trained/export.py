"""A trained model as ONNX, whole or as its two segments."""

import importlib.util
import json
import logging
import warnings
from pathlib import Path

import torch

from flower_amc import plugins
from flower_amc.errors import InputError, RunError
from sim.runs.folder import Run
from sim.system.files import write_atomically
from sim.trained.model import link_statistics, load_model


def export(run: Run, folder: Path, segments: bool) -> list[Path]:
    if importlib.util.find_spec("onnxscript") is None:
        raise InputError('Export needs the onnx extra: pip install ".[onnx]" in the project.')
    whole, blueprint = load_model(run)
    model, cut = (
        whole.cpu().eval(),
        run.settings.model.cut,
    )
    for parameter in model.parameters():
        parameter.data = parameter.data.contiguous()
    parts: dict[str, tuple[torch.nn.Module, str, str]] = {"model": (model, "frames", "logits")}
    if segments:
        if run.result["crossings"][:1] == [f"uplink:{cut}"]:
            model.load_state_dict(link_statistics(run), strict=False)
        parts = {
            "lower": (model[:cut], "frames", "smashed"),
            "upper": (model[cut:], "smashed", "logits"),
        }
    example, paths = torch.zeros(2, *blueprint.input_shape), []
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of the absent torchvision
    folder.mkdir(parents=True, exist_ok=True)
    for name, (module, takes, gives) in parts.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                program = torch.onnx.export(
                    module.eval(),
                    (example,),
                    input_names=[takes],
                    output_names=[gives],
                    dynamic_shapes=({0: "batch"},),
                    dynamo=True,
                    verbose=False,
                )
        except Exception as error:
            raise RunError(f"ONNX cannot express the model: {plugins.explain(error)}") from error
        assert program is not None
        program.model.metadata_props.update(
            classes=json.dumps(blueprint.classes), view=blueprint.view
        )
        paths.append(folder / f"{name}.onnx")
        write_atomically(paths[-1], program.model_proto.SerializeToString())
        example = module(example).detach()
    return paths
