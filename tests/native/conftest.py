import pytest

from xdsl_paddle.api.compiling import CompiledProgram


@pytest.fixture(autouse=True)
def no_fallbacks(monkeypatch):
    """The interpreter may explain an error, but a test fails if it gives a compiled program's results."""
    run = CompiledProgram.run

    def checked(program, *args):
        before = program.fallbacks
        results = run(program, *args)
        assert program.fallbacks == before, "the interpreter answered this call"
        return results

    monkeypatch.setattr(CompiledProgram, "run", checked)
