"""The identity of the user's source code: module digests and the git commit."""

import ast
import hashlib
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

_GIT_TIMEOUT_SECONDS = 10


def _is_library(spec: ModuleSpec) -> bool:
    """Return whether a top-level module is forgeloc, in the standard library or installed."""
    if spec.name == "forgeloc" or spec.name in sys.stdlib_module_names:
        return True
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or []), ""))
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _find_user_module(name: str) -> ModuleSpec | None:
    """Locate the module `name` without executing it; None if it is absent or a library's."""
    top_level_name, *child_names = name.split(".")
    try:
        spec = find_spec(top_level_name)
    except ValueError:  # an imported module without a spec, such as `__main__`
        return None
    if spec is None or _is_library(spec):
        return None
    for child_name in child_names:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(child_name, list(spec.submodule_search_locations))
    return spec


def _iterate_imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield the absolute name of everything that `tree` imports, whether a module or not."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                module = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:  # a relative import outside a package
                continue
            yield from (f"{module}.{alias.name}" for alias in node.names)


def compute_module_digests(module_names: Iterable[str]) -> dict[str, str]:
    """Return the SHA-256 digest of each user module in `module_names` or imported by them.

    Comments and formatting do not affect a digest. Installed libraries are omitted.
    """
    digests, visited_names, pending_names = {}, {""}, list(module_names)
    while pending_names:
        name = pending_names.pop()
        if name in visited_names:
            continue
        visited_names.add(name)
        parent_name = name.rpartition(".")[0]
        pending_names.append(parent_name)
        spec = _find_user_module(name)
        if not (spec and spec.origin and spec.origin.endswith(".py")):
            continue
        source = Path(spec.origin).read_bytes()
        with suppress(SyntaxError):  # The job reports it on import.
            tree = ast.parse(source)
            source = ast.unparse(tree).encode()
            package = name if spec.submodule_search_locations else parent_name
            pending_names += _iterate_imported_names(tree, package)
        digests[name] = hashlib.sha256(source).hexdigest()
    return dict(sorted(digests.items()))


def read_git_commit() -> str | None:
    """Return the commit of the working directory, with `-dirty` if a tracked file is modified.

    Returns None outside a repository or without git.
    """
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        process = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=_GIT_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return process.stdout.strip()
