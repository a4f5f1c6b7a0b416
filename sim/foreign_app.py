"""Run anyone's Flower app, unmodified, on the `ray` engine."""

import functools
import importlib
import io
import operator
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from flower_amc.errors import InputError, RunError, nearest
from flower_amc.plugins import explain
from flower_amc.settings.sources import leaves
from flower_amc.settings.syntax import read_toml
from sim.engines.grid import serve
from sim.engines.host import Simulation
from sim.engines.ray_session import RayOptions, ray_session

_BUNDLED = {".py", ".toml", ".md", ".yaml", ".yml", ".json"}  # as `flwr run` bundles them
_MOST_BUNDLE_BYTES = 50_000_000

_unpacked: list[object] = []  # each temporary folder lasts as long as its entry here


def _load(folder: Path, reference: str) -> Any:
    """Import from the app's folder. Its own sim.py wins over our package while it loads."""
    module, _, attribute = reference.partition(":")
    own_sim = (folder / "sim.py").exists() or (folder / "sim" / "__init__.py").exists()
    shadows = own_sim and folder != Path(__file__).parent.parent
    ours = {k: m for k, m in sys.modules.items() if shadows and k.split(".")[0] == "sim"}
    sys.path.insert(0, str(folder))
    for name in ours:
        del sys.modules[name]
    try:
        return operator.attrgetter(attribute)(importlib.import_module(module))
    finally:
        sys.modules.update(ours)


def _bundle(folder: Path) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as bundle:
        for path in folder.rglob("*"):
            inside = path.relative_to(folder)
            hidden = any(part.startswith(".") or part == "site-packages" for part in inside.parts)
            if path.suffix in _BUNDLED and path.is_file() and not hidden:
                bundle.write(path, inside)
            if archive.tell() > _MOST_BUNDLE_BYTES:
                raise InputError(f"The source files in {folder} are above the 50 MB limit.")
    return archive.getvalue()


def _load_client_app(folder: Path, reference: str, bundle: bytes | None) -> ClientApp:
    if bundle is not None:  # on a cluster, where the folder need not exist
        unpacked = tempfile.TemporaryDirectory()
        folder = Path(unpacked.name)
        zipfile.ZipFile(io.BytesIO(bundle)).extractall(folder)
        _unpacked.append(unpacked)
    return _load(folder, reference)


def run_app(
    folder: Path, nodes: int, changes: dict[str, Any], ray: RayOptions, run_id: int
) -> None:
    folder = folder.resolve()
    try:
        app = read_toml(folder / "pyproject.toml")["tool"]["flwr"]["app"]
        references = {key: app["components"][key] for key in ("serverapp", "clientapp")}
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{folder}/pyproject.toml lacks {error} of [tool.flwr.app.components]."
        ) from error
    config = dict(leaves(app.get("config", {})))
    for key, value in leaves(changes):
        if key not in config:
            raise InputError(f"The app declares no run-config key '{key}'.{nearest(key, config)}")
        config[key] = value
    path_before = list(sys.path)
    try:
        server, client = (_load(folder, reference) for reference in references.values())
    except Exception as error:
        raise InputError(f"Cannot load the app: {explain(error, folder)}") from error
    if not isinstance(server, ServerApp) or not isinstance(client, ClientApp):
        raise InputError(
            f"{' and '.join(references.values())} must be a ServerApp and a ClientApp."
        )
    bundle = _bundle(folder) if "address" in ray.init_args else None
    load = functools.partial(_load_client_app, folder, references["clientapp"], bundle)
    simulation = Simulation(load, nodes, config, run_id)
    path_with_app, sys.path[:] = list(sys.path), path_before  # workers must find our modules first
    with ray_session(ray, jemalloc=False):  # an app may use a library that clashes with it
        from sim.engines.ray_pool import RayPool

        sys.path[:] = path_with_app
        resources = {"num_cpus": 1.0, "num_gpus": 0.0} | ray.client_resources
        with RayPool(simulation, nodes, resources["num_cpus"], resources["num_gpus"]) as pool:
            try:
                serve(server, pool, simulation)
            except Exception as error:
                raise RunError(f"The ServerApp failed: {explain(error, folder)}") from error
            if pool.errors:  # Flower's strategies carry on without a client that raised
                raise RunError(
                    f"{pool.errors} messages failed on clients. The first:\n{pool.first_error}"
                )
