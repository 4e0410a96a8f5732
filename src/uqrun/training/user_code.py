"""Digests of users' own modules, as they were when Python imported them.

Comments, docstrings, formatting and `__version__` are left out, since they shape no network.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from uqrun.storage.files import digest

# What these contribute is known by the structure and the weights of the network that they build.
LIBRARIES = {
    "uqrun",
    "torch",
    "torchvision",
    "timm",
    "segmentation_models_pytorch",
    "transformers",
    "numpy",
}
DEFINITIONS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)

_sources: dict[str, bytes] = {}  # by file, as they were imported


def remember_imports() -> None:
    """From now on, keep the source of each module that is imported from outside site-packages."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if _is_library(name):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            if not _is_installed(spec.origin):
                spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Never from a .pyc file, which misses an edit that keeps the size within one second."""
        _sources[self.path] = Path(self.path).read_bytes()
        return compile(_sources[self.path], self.path, "exec", dont_inherit=True)


@contextmanager
def modules_that_run() -> Iterator[set[str]]:
    """Collects the modules whose functions the body calls, and those that it imports by name."""
    names: set[str] = set()

    def observe(frame: FrameType, event: str, value: Any) -> None:
        if event == "call":
            file = frame.f_code.co_filename
            if not _is_installed(file):
                names.add(frame.f_globals.get("__name__", ""))
        elif event == "return" and isinstance(value, ModuleType):
            if not _is_installed(getattr(value, "__file__", None) or ""):
                names.add(value.__name__)

    earlier = sys.getprofile()
    sys.setprofile(observe)
    try:
        yield names
    finally:
        sys.setprofile(earlier)


def code_digests(modules: Iterable[str]) -> dict[str, str]:
    """Of the named modules, and of all the user's own that they import.

    A named module may be of an installed package, whose other modules then count as well.
    """
    pending = set(modules)
    named_packages = {_package_of(name) for name in pending}
    seen = set()
    digests = {}
    while pending:
        name = pending.pop()
        seen.add(name)
        file = None if _is_library(name) else _file_of(name)
        if file is None or (_is_installed(file) and _package_of(name) not in named_packages):
            continue
        if file not in _sources and name in sys.modules:
            _sources[file] = Path(file).read_bytes()
        tree = ast.parse(_sources[file] if name in sys.modules else Path(file).read_bytes())
        package = name if Path(file).stem == "__init__" else name.rpartition(".")[0]
        pending |= (_imports(tree, package) | {package}) - seen
        digests[name] = digest(ast.unparse(_without_prose(tree)))
    return dict(sorted(digests.items()))


def _file_of(name: str) -> str | None:
    """Also of a module that is imported only later, as inside a function."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        spec = _find_without_importing(name)
        file = spec.origin if spec else None
    return file if file and file.endswith(".py") else None


def _find_without_importing(name: str) -> ModuleSpec | None:
    spec = None
    path = None
    for part in name.split("."):
        if spec:
            path = list(spec.submodule_search_locations or [])
        spec = PathFinder.find_spec(part, path)
        if spec is None:
            return None
    return spec


def _imports(tree: ast.Module, package: str) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                names |= {alias.name for alias in aliases}
            case ast.ImportFrom(module=module, names=aliases, level=level) if package or not level:
                base = importlib.util.resolve_name("." * level + (module or ""), package)
                names |= {base, *(f"{base}.{alias.name}" for alias in aliases)}
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    names.add(name)
    return names


def _without_prose(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, DEFINITIONS):
            node.body = [statement for statement in node.body if not _is_prose(statement)]
    return tree


def _is_prose(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Constant()) | ast.Pass():
            return True
        case ast.Assign(targets=[ast.Name(id="__version__")]):
            return True
    return False


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _is_library(module: str) -> bool:
    package = _package_of(module)
    return package in LIBRARIES or package in sys.stdlib_module_names or package in ("", "__main__")


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file
