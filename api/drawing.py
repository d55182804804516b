"""`draw`."""

import subprocess

from ..dialects.core.user_code import ours
from ..dialects.errors import Error, need
from ..dialects.ir.signature import main_function
from ..formats.files import write_files
from .dot import to_dot
from .paths import PathLike, as_path
from .program import Program

PATIENCE = 120  # seconds; the time that a layout takes grows steeply with the graph


@ours
def draw(program: Program, path: PathLike) -> None:
    """Write the program's graph as `.dot`, or through Graphviz as `.svg` or `.png`."""
    need(isinstance(program, Program), f"draw takes a Program and then a path, not {type(program).__name__}")
    file = as_path(path)
    need((kind := file.suffix[1:].lower()) in ("dot", "svg", "png"), f"{file}: the name must end in .dot, .svg or .png")
    picture = rendered(program, kind)
    write_files({file: lambda stream: stream.write(picture)})


def rendered(program: Program, kind: str) -> bytes:
    source = to_dot(main_function(program.module)).encode()
    if kind == "dot":
        return source
    try:
        done = subprocess.run(["dot", f"-T{kind}"], input=source, capture_output=True, timeout=PATIENCE, check=False)
    except OSError:
        raise Error(f"a .{kind} needs the program `dot`: install Graphviz, or write a .dot file") from None
    except subprocess.TimeoutExpired:
        raise Error(f"Graphviz could not lay the graph out in {PATIENCE} s; write a .dot file instead") from None
    need(done.returncode == 0, f"Graphviz failed: {done.stderr.decode(errors='replace').strip():.300}")
    return done.stdout
