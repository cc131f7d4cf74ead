import os

import pytest
from outside import BUILD, run


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation that was moved afterwards."""
    first = tmp_path_factory.mktemp("install") / "first"
    run("cmake", "--install", BUILD, "--prefix", first, "--strip")
    return first.rename(first.with_name("moved"))


@pytest.fixture(scope="session")
def library(prefix):
    [path] = prefix.glob("lib*/**/libfalconet.so")
    return path


@pytest.fixture(scope="session")
def compile_program(library):
    """Compiles a C or C++ file against the installation, by pkg-config."""
    environment = os.environ | {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "falconet", env=environment).split()

    def compile_program(source, program):
        compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++20"]
        strict = ["-Wall", "-Wpedantic", "-Werror"]
        run(*compiler, *strict, source, "-o", program, *flags, f"-Wl,-rpath,{library.parent}")
        return program

    return compile_program
