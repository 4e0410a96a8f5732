"""A digest of the code that shapes trained weights, so that an edit never meets stale ones."""

import ast
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from uqrun.storage.files import digest

# Stands for uqrun's own code. Raise it when the same recipe would train to other weights; the
# stored loss curves in the tests notice when one does.
TRAINING_VERSION = 1
LIBRARIES = ("torch", "torchvision", "timm", "segmentation_models_pytorch", "numpy")


def code_digest(modules: Iterable[str]) -> str:
    """Covers the named modules, with all of the user's own code that they import."""
    pending = set(modules)
    named_packages = {_package_of(name) for name in pending}
    found: dict[str, str] = {}
    while pending:
        name = pending.pop()
        package = _package_of(name)
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None)
        if name in found or not module or not file:
            continue
        if package == "uqrun" or package in sys.stdlib_module_names:
            continue
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
        if is_installed and package in LIBRARIES:
            found[package] = sys.modules[package].__version__
        elif file.endswith(".py") and (not is_installed or package in named_packages):
            code = Path(file).read_bytes()
            found[name] = digest(code)
            pending |= _imports(code, module.__package__)
    return digest(TRAINING_VERSION, found)


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _imports(code: bytes, package: str | None) -> set[str]:
    names = set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return names
