"""What holds for the source as a whole: the order of its imports, and its types."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from support import ROOT

# Each may import only those before it.
LAYERS = [
    "dialects.errors",
    "dialects.shapes",
    "dialects.core",
    "dialects.ir",
    "dialects.pd",
    "interp",
    "lowering.analysis",
    "lowering.rules",
    "lowering.simplify",
    "lowering.decompose",
    "lowering.transforms",
    "lowering.reports",
    "lowering.passes",
    "formats",
    "native",
    "engines",
    "checker",
    "api",
    "frontend",
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in {layer.partition(".")[0] for layer in LAYERS}
    for path in (ROOT / folder).rglob("*.py")
}


def imports_of(module, *, for_types_too):
    """At any depth, inside functions too."""
    path = FILES[module]
    package = ".".join(["xdsl_paddle", *path.relative_to(ROOT).parts[:-1]])
    tree = ast.parse(path.read_text())
    guards = [node for node in ast.walk(tree) if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"]
    skipped = set() if for_types_too else {node for guard in guards for node in ast.walk(guard)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level and node not in skipped:
            source = resolve_name("." * node.level + (node.module or ""), package).removeprefix("xdsl_paddle.")
            for alias in node.names:
                yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in FILES else source


def layer_of(module):
    return next((place for place, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}.")), -1)


def test_imports_run_one_way():
    upward = [
        f"{module} imports {imported}"
        for module in FILES
        for imported in imports_of(module, for_types_too=True)
        if layer_of(imported) > layer_of(module) or imported not in FILES
    ]
    assert upward == []


def test_no_modules_import_each_other():
    graph = {module: set(imports_of(module, for_types_too=False)) for module in FILES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


def test_no_import_by_name_leaves_its_package():
    """Such an import could close a circle that the tests above cannot see."""
    assert [module for module, path in FILES.items() if re.search(r"import_module\(f?\"\.\.", path.read_text())] == []


def any_per_thousand_lines(paths):
    lines = [line for path in paths for line in path.read_text().splitlines() if line.strip()]
    return 1000 * sum(len(re.findall(r"\bAny\b", line)) for line in lines) / len(lines)


def test_any_is_rare():
    assert any_per_thousand_lines(FILES.values()) <= 12
    # The front end follows a user's Python objects, which may be of any type.
    assert any_per_thousand_lines(path for path in FILES.values() if "frontend" not in path.parts) <= 3
