"""A digest of the code that shapes trained weights, so that an edit to it is never answered with stale ones."""

import ast
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from uqrun.files import digest

PACKAGE = Path(__file__).parents[1]
# How files are decoded and split is covered by the data's fingerprint.
TRAINING_SIDE = (
    *("data/augment.py", "data/image_set.py", "losses/*.py", "models/*.py", "training/*.py"),
    *("geometry.py", "prediction.py", "runtime/device.py"),
)


def source_digest(modules: Iterable[str]) -> str:
    """Covers uqrun's training side and the named modules, with all of the user's own code that they import."""
    own = [file.read_bytes() for pattern in TRAINING_SIDE for file in sorted(PACKAGE.glob(pattern))]
    named = set(modules)
    pending, seen = set(named), dict[str, object]()
    while pending:
        name = pending.pop()
        module, top = sys.modules.get(name), name.partition(".")[0]
        file = getattr(module, "__file__", None)
        if name in seen or module is None or not file or top == "uqrun" or top in sys.stdlib_module_names:
            continue
        installed = bool({"site-packages", "dist-packages"} & set(Path(file).parts))
        if installed and top in ("torch", "torchvision", "timm", "segmentation_models_pytorch", "numpy"):
            seen[top] = sys.modules[top].__version__
        elif file.endswith(".py") and (not installed or any(top == other.partition(".")[0] for other in named)):
            code = Path(file).read_bytes()
            seen[name] = digest(code)
            pending |= _imports(code, module.__package__)
    return digest(*own, seen)


def _imports(code: bytes, package: str | None) -> set[str]:
    names = set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return names
