"""Installing with pip, into new environments outside the checkout.

There is one build: the wheel that pip builds from git is the wheel tested. It takes minutes, unless
the build under test uses ccache, as the Makefile's does.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from outside import BUILD, DEMO, ROOT, best_class, libraries_of, run

pytestmark = pytest.mark.integration

SCRIPT = """
import sys, numpy, falconet, falconet.compat.litert
assert falconet.__file__.startswith(sys.prefix)
print(falconet.Session(sys.argv[1]).run([numpy.zeros((2, 1, 28, 28), "float32")])["scores"].shape)
"""
INTEROP_SCRIPT = """
import ctypes, falconet
ctypes.CDLL(falconet.delegate_path()).tflite_plugin_create_delegate
assert ctypes.CDLL(falconet.tflite_c_path()).TfLiteSchemaVersion() == 3
print(falconet.delegate_path(), falconet.tflite_c_path(), sep="\\n")
"""


def new_user(home):
    """Options for running commands with a new environment first on the PATH."""
    run(sys.executable, "-m", "venv", home / "venv")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{home / 'venv' / 'bin'}:{environment['PATH']}"
    environment.pop("PIP_NO_CACHE_DIR", None)
    return {"cwd": home, "env": environment}


def commit_working_tree(repository):
    """Commits the checkout as it is now to a new repository, and gives the commit."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.org"
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *command, cwd=repository)
    return run("git", "rev-parse", "HEAD", cwd=repository).strip()


def sharing_objects(home):
    """Settings under which pip's compiler commands are those of the build under test."""
    cache = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M))
    return {
        "CXX": cache["CMAKE_CXX_COMPILER"],
        "CMAKE_CXX_COMPILER_LAUNCHER": cache.get("CMAKE_CXX_COMPILER_LAUNCHER", ""),
        # ccache makes paths relative within this folder, which holds pip's copy of the sources.
        "CCACHE_BASEDIR": str(home),
        "TMPDIR": str(home),
        "SKBUILD_BUILD_DIR": "build",
    }


@pytest.fixture(scope="module")
def installed_from_git(tmp_path_factory):
    home = tmp_path_factory.mktemp("from_git")
    user, repository = new_user(home), home / "repository"
    # Pip keeps the wheel of a URL that names its commit.
    url = f"git+{repository.as_uri()}@{commit_working_tree(repository)}"
    environment = user["env"] | sharing_objects(home)
    run("pip", "install", "--cache-dir", home / "cache", url, cwd=home, env=environment)
    shutil.rmtree(repository)
    return user


def check_installation(user):
    assert run("python", "-c", SCRIPT, DEMO / "model.onnx", **user) == "(2, 10)\n"
    assert "Ankle boot" in best_class("falconet", **user)
    [package] = user["cwd"].resolve().glob("venv/lib/*/site-packages/falconet")
    assert (package / "py.typed").exists()
    assert (package / "licences" / "nanobind.txt").exists()
    assert not [path for path in package.rglob("lib*") if re.search("ssl|crypto", path.name)]
    interop = map(Path, run("python", "-c", INTEROP_SCRIPT, **user).splitlines())
    for binary in (package / "bin" / "falconet", *package.glob("_core*.so"), *interop):
        assert libraries_of(binary)["libfalconet"].is_relative_to(package)


def test_a_git_url(installed_from_git):
    check_installation(installed_from_git)


def test_a_wheel(installed_from_git, tmp_path):
    [wheel] = (installed_from_git["cwd"] / "cache").rglob("falconet-*.whl")
    user = new_user(tmp_path)
    run("pip", "install", wheel, **user)
    check_installation(user)
