"""A Flower app from its folder, here and on workers."""

import functools
import importlib
import io
import operator
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from flower_amc.errors import InputError, nearest
from flower_amc.plugins import explain
from flower_amc.settings.sources import leaves
from flower_amc.settings.syntax import read_toml

_BUNDLED = {".py", ".toml", ".md", ".yaml", ".yml", ".json"}  # as `flwr run` bundles them
_MOST_BUNDLE_BYTES = 50_000_000

_unpacked: list[object] = []  # each temporary folder lasts as long as its entry here


def _load(folder: Path, reference: str) -> Any:
    """Import from the app's folder. Its own sim.py wins over our package while it loads."""
    module, _, attribute = reference.partition(":")
    own_sim = (folder / "sim.py").exists() or (folder / "sim" / "__init__.py").exists()
    shadows = own_sim and folder != Path(__file__).parents[2]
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


class App(NamedTuple):
    server: ServerApp
    load_client: Callable[[], ClientApp]  # in any process
    config: dict[str, Any]


def load_app(folder: Path, changes: dict[str, Any], for_cluster: bool) -> App:
    """Its folder is then first on the import path."""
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
    try:
        server, client = (_load(folder, reference) for reference in references.values())
    except Exception as error:
        raise InputError(f"Cannot load the app: {explain(error, folder)}") from error
    if not isinstance(server, ServerApp) or not isinstance(client, ClientApp):
        raise InputError(
            f"{' and '.join(references.values())} must be a ServerApp and a ClientApp."
        )
    bundle = _bundle(folder) if for_cluster else None
    load = functools.partial(_load_client_app, folder, references["clientapp"], bundle)
    return App(server, load, config)
