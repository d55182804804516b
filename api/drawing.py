"""`draw`."""

from ..dialects.core.user_code import entry_point
from ..dialects.errors import need
from ..dialects.ir.signature import main_function
from ..formats.dot import rendered
from ..formats.files import write_file
from ..formats.paths import PathLike, as_path
from .program import Program


@entry_point
def draw(program: Program, path: PathLike) -> None:
    """Write the program's graph as `.dot`, or through Graphviz as `.svg` or `.png`."""
    need(isinstance(program, Program), f"draw takes a Program and then a path, not {type(program).__name__}")
    file = as_path(path)
    need((kind := file.suffix[1:].lower()) in ("dot", "svg", "png"), f"{file}: the name must end in .dot, .svg or .png")
    picture = rendered(main_function(program.module), kind)
    write_file(file, lambda stream: stream.write(picture))
