"""flower-simulation: the command that Flower shipped until 1.26, on our engines."""

import json
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flower_amc.errors import InputError
from sim.cli.conventions import HELP, PATH, guarded

if TYPE_CHECKING:
    from sim.engines.ray_session import RayOptions


def _read_run_config(texts: tuple[str, ...]) -> dict[str, Any]:
    from flower_amc.settings.syntax import parse_pairs, read_toml

    config: dict[str, Any] = {}
    for text in texts:
        is_file = text.endswith(".toml") and ("=" not in text or Path(text).is_file())
        config |= read_toml(Path(text).expanduser()) if is_file else parse_pairs(text)
    return config


def _read_backend_config(text: str) -> "RayOptions":
    from sim.engines.ray_session import RayOptions

    def underscored(pairs: dict[str, Any]) -> dict[str, Any]:
        return {key.replace("-", "_"): value for key, value in pairs.items()}

    try:
        config = json.loads(text, object_hook=underscored)
        resources = {k: float(v) for k, v in config.pop("client_resources", {}).items()}
        init_args, actor = dict(config.pop("init_args", {})), dict(config.pop("actor", {}))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"--backend-config must be a JSON object of objects: {error}") from error
    if unknown := [*config, *(set(resources) - {"num_cpus", "num_gpus"})]:
        raise InputError(
            f"--backend-config has the unknown key '{unknown[0]}'. It takes init_args, actor, and "
            "client_resources with num_cpus and num_gpus."
        )
    if not (resources.get("num_cpus", 1) > 0 and resources.get("num_gpus", 0) >= 0):
        raise InputError("client_resources needs num_cpus above 0, and num_gpus of 0 or more.")
    if actor.get("tensorflow"):
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    return RayOptions(init_args, resources)


def _run_testbed(
    nodes: int,
    config: dict[str, Any],
    link: dict[str, Any],
    out: Path | None,
    engine: str,
    ray: "RayOptions",
) -> None:
    from flower_amc.settings.sources import build, flatten, read_run_config
    from sim.reports.terminal import print_run
    from sim.runs.run import run_in

    if flatten(config).get("clients", nodes) != nodes:
        raise InputError("The run config's clients differs from --num-supernodes.")
    layers, named = read_run_config(config, Path.cwd())
    cpus = ray.client_resources.get("num_cpus")
    threads = {"threads.client": max(1, int(cpus))} if cpus else {}
    print_run(
        run_in(
            build(threads, *layers, link, {"clients": nodes}),
            out or named,
            engine,
            ray,
            shows_progress=True,
        )
    )


@click.command(context_settings=HELP)
@click.option("--app", type=PATH, help="A Flower app's folder. Without it, this testbed runs.")
@click.option("--num-supernodes", type=click.IntRange(1, 1_000_000), required=True, metavar="M")
@click.option("--run-config", multiple=True, help="""Pairs such as 'a=1 b="x"', or a .toml file.""")
@click.option(
    "--link", multiple=True, help="Put the app on a link: 'uplink.snr-db=0 ...', or a file."
)
@click.option("--out", type=PATH, help="A new or empty folder; for an app, with --link.")
@click.option("--engine", type=click.Choice(["ray", "inline"]), default="ray", show_default=True)
@click.option("--backend", type=click.Choice(["ray"]), default="ray", expose_value=False)
@click.option("--backend-config", default="{}", help="JSON: client_resources, init_args, actor.")
@click.option("--verbose", is_flag=True, help="Show Flower's debug log.")
@click.option(
    "--run-id", type=click.IntRange(min=0), default=1, help="The run id that an app sees."
)
@click.option("--flwr-dir", type=PATH, help="Flower's home folder (FLWR_HOME).")
@click.option(
    "--enable-tf-gpu-growth", is_flag=True, help="Let TensorFlow take GPU memory as needed."
)
@guarded
def main(
    app: Path | None,
    num_supernodes: int,
    run_config: tuple[str, ...],
    link: tuple[str, ...],
    out: Path | None,
    engine: str,
    backend_config: str,
    verbose: bool,
    run_id: int,
    flwr_dir: Path | None,
    enable_tf_gpu_growth: bool,
) -> None:
    """Simulate M clients on Ray: this testbed, or any Flower app."""
    if flwr_dir:
        os.environ["FLWR_HOME"] = str(flwr_dir.absolute())
    if enable_tf_gpu_growth:
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    config, ray = _read_run_config(run_config), _read_backend_config(backend_config)
    if verbose:
        logger = logging.getLogger("flwr")
        logger.setLevel(logging.DEBUG)
        for handler in logger.handlers:
            handler.setLevel(logging.DEBUG)
    if app is None:
        _run_testbed(num_supernodes, config, _read_run_config(link), out, engine, ray)
        return
    from sim.apps.link import link_settings
    from sim.apps.running import AppRun, run_app

    if out and not link:
        raise InputError("--out holds what crossed the link: give --link too.")
    settings = link_settings(_read_run_config(link), num_supernodes) if link else None
    out = out and out.expanduser().absolute()
    run_app(AppRun(app, num_supernodes, config, engine, ray, run_id, settings, out))
