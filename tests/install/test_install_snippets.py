"""Runs the snippets in the README and the docs, as someone who has installed Falconet would.

| Fence     | What happens                                                                   |
| python    | A page's blocks run in order, as one program                                   |
| sh        | A page's blocks run in order, as one script                                    |
| cpp, c    | One with a `main` is built and run. Any other must quote the project's sources |
| cmake     | It must quote the project's sources                                            |
| console   | Not run: these install or build, as .ci/run and the tests beside this one do   |
"""

import os
import re
import sys

import pytest
from outside import BUILD, ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCKS = [
    (str(page.relative_to(ROOT)), language, code)
    for page in PAGES
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S)
]
SCRIPTS = sorted({(page, language) for page, language, _ in BLOCKS if language in ("python", "sh")})
COMPILED = [
    pytest.param(language, code, id=f"{page}-{language}")
    for page, language, code in BLOCKS
    if language in ("c", "cpp", "cmake")
]


@pytest.fixture
def checkout(tmp_path):
    """Looks like the project's root, and takes whatever a snippet writes."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "bin").symlink_to((BUILD / "bin").resolve())
    return tmp_path


def test_every_fence_is_of_a_known_kind():
    known = {"python", "sh", "cpp", "c", "cmake", "console", "text", "diff", "mermaid", ""}
    assert {language for _, language, _ in BLOCKS} <= known


@pytest.mark.parametrize(("page", "language"), SCRIPTS)
def test_scripts(page, language, checkout, prefix):
    script = "".join(block[2] for block in BLOCKS if block[:2] == (page, language))
    paths = {
        "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str((BUILD / "python").resolve()),
    }
    interpreter = [sys.executable] if language == "python" else ["sh", "-e"]
    run(*interpreter, "-c", script, cwd=checkout, env=os.environ | paths)


def without_spaces(text):
    return "".join(text.split())


@pytest.mark.parametrize(("language", "code"), COMPILED)
def test_compiled(language, code, checkout, compile_program):
    if "int main(" in code:
        source = checkout / f"snippet.{language}"
        source.write_text(code)
        run(compile_program(source, checkout / "snippet"), cwd=checkout)
        return
    files = [
        path for folder in ("src", "include", "examples") for path in (ROOT / folder).rglob("*")
    ]
    sources = [path for path in files if path.suffix in (".cpp", ".hpp", ".c", ".h", ".txt")]
    built = without_spaces("".join(path.read_text() for path in sources))
    assert [line for line in code.splitlines() if without_spaces(line) not in built] == []
