"""The `.pdmodel` of Paddle 2, which Paddle's own translator turns into a program of Paddle 3."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from ....dialects.errors import Error, need
from ...files import MAX_PROGRAM_BYTES, read_text
from ..json_form import read_json
from ..records import Record
from .export_artefacts import with_frozen

MAX_SECONDS = 600
# The translator needs Paddle's global flags set to the old mode, and a damaged file can crash it. So it runs in a
# process of its own.
_TRANSLATE = """
import sys
import paddle
from paddle.base import core

with paddle.pir_utils.OldIrGuard():
    program = paddle.pir.translate_to_pir(core.ProgramDesc(sys.stdin.buffer.read()))
    core.serialize_pir_program(program, sys.argv[1], True, False, True)
"""


def read_legacy(file: Path, frozen: Collection[str]) -> list[Record]:
    """The program's ops. The file does not say which weights train, so `frozen` names those that do not."""
    need(file.stat().st_size <= MAX_PROGRAM_BYTES, f"a program may take at most {MAX_PROGRAM_BYTES >> 20} MiB")
    data = file.read_bytes()
    need(_is_program(data), "it is not a program in Paddle's legacy format, or it is cut short")
    need(find_spec("paddle"), ".pdmodel files need Paddle: pip install 'xdsl-paddle[paddle]'")
    with tempfile.TemporaryDirectory() as folder:
        translated = Path(folder, "program.json")
        command = [sys.executable, "-P", "-W", "ignore", "-c", _TRANSLATE, str(translated)]
        try:
            run = subprocess.run(command, input=data, capture_output=True, timeout=MAX_SECONDS)
        except subprocess.TimeoutExpired:
            raise Error(f"Paddle did not translate it within {MAX_SECONDS} s") from None
        need(run.returncode == 0, f"Paddle cannot translate it: {_reason(run.stderr.decode(errors='replace'))}")
        return with_frozen(read_json(read_text(translated)), frozen)


def _is_program(data: bytes) -> bool:
    """Whether it is a run of whole protobuf messages, of which the first is a block."""
    place = 0
    while header := re.compile(rb"[\x0a\x12\x1a\x22\x2a]([\x80-\xff]{0,4}[\x00-\x7f])").match(data, place):
        place = header.end() + sum((byte & 0x7F) << (7 * shift) for shift, byte in enumerate(header[1]))
    return data.startswith(b"\n") and place == len(data)


def _reason(log: str) -> str:
    """The last error in what Paddle printed, without the place in its source."""
    errors = re.findall(r"^\w*Error: .*", log, re.MULTILINE)
    if not errors:
        return "it crashed"
    return re.sub(r"\s*\(at .*", "", errors[-1])
