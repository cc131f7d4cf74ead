"""Installing with pip, into a new environment outside the checkout."""

import os
import shutil
import sys

import pytest
from outside import DEMO, ROOT, SYSTEM_LIBRARIES, best_class, libraries_of, run

pytestmark = pytest.mark.slow

SCRIPT = """
import sys, numpy, falconet, falconet.compat.litert
assert falconet.__file__.startswith(sys.prefix)
print(falconet.Session(sys.argv[1]).run([numpy.zeros((2, 1, 28, 28), "float32")])["scores"].shape)
"""


@pytest.fixture
def user(tmp_path):
    """Options for running commands with a new environment first on the PATH."""
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{tmp_path / 'venv' / 'bin'}:{environment['PATH']}"
    if shutil.which("ccache"):
        # Paths then look as they do in the checkout's own build, whose objects serve.
        environment |= {
            "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
            "CCACHE_BASEDIR": str(tmp_path),
            "CCACHE_NOHASHDIR": "1",
            "SKBUILD_BUILD_DIR": "build",
            "TMPDIR": str(tmp_path),
        }
    return {"cwd": tmp_path, "env": environment}


@pytest.fixture
def repository(tmp_path):
    """The working tree as it is now, committed to a repository of its own."""
    copy = tmp_path / "repository"
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.org"
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *command, cwd=copy)
    return copy


def check_installation(user):
    assert run("python", "-c", SCRIPT, DEMO / "model.onnx", **user) == "(2, 10)\n"
    assert "Ankle boot" in best_class("falconet", **user)
    [package] = user["cwd"].resolve().glob("venv/lib/*/site-packages/falconet")
    assert (package / "py.typed").exists()
    for binary in (package / "bin" / "falconet", *package.glob("_core*.so")):
        found = libraries_of(binary)
        elsewhere = {name for name, path in found.items() if not path.is_relative_to(package)}
        assert elsewhere <= SYSTEM_LIBRARIES | {"libz"}


def test_a_wheel(user, repository, tmp_path):
    run("pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, repository, **user)
    shutil.rmtree(repository)
    run("pip", "install", *tmp_path.glob("falconet-*.whl"), **user)
    check_installation(user)


def test_a_git_url(user, repository):
    run("pip", "install", f"git+{repository.as_uri()}", **user)
    check_installation(user)
