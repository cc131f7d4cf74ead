"""Configuring where dependencies are absent. A mock release, served from here, stands for each."""

import functools
import hashlib
import http.server
import os
import re
import shutil
import tarfile
import threading

import pytest
from outside import ROOT, run

HEADERS = {
    "fmt": "fmt/format.h",
    "flatbuffers": "flatbuffers/flatbuffers.h",
    "highway": "hwy/highway.h",
    "json": "nlohmann/json.hpp",
    "protozero": "protozero/pbf_reader.hpp",
    "xxhash": "xxhash.h",
    "opencl-headers": "CL/cl.h",
}


@pytest.fixture
def site(tmp_path):
    """A copy of the sources whose pins name a server of our own. It has the releases in HEADERS."""
    (tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    source = tmp_path / "source"
    shutil.copytree(ROOT / "cmake", source / "cmake")
    for name in ("CMakeLists.txt", "LICENSE", "include", "interop", "src", "cli"):
        (source / name).symlink_to(ROOT / name)
    pins = source / "cmake" / "dependencies" / "releases.txt"
    rows = []
    for name in re.findall(r"^[\w-]+", pins.read_text(), re.M):
        archive, digest = tmp_path / "site" / f"{name}-1.tar.gz", "0" * 64
        if name in HEADERS:
            with tarfile.open(archive, "w:gz") as release:
                release.addfile(tarfile.TarInfo(f"{name}-1/include/{HEADERS[name]}"))
            digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        address = f"http://127.0.0.1:{server.server_port}/{archive.name}"
        rows.append(f"{name} {name} LICENSE {digest} {address}\n")
    pins.write_text("".join(rows))
    yield tmp_path / "site"
    server.shutdown()


def configure(site, *options, status=0):
    """Configures as if no library were installed, and gives the messages on one line."""
    folder = site.parent
    nowhere = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "PACKAGE")]
    options = f"-DCMAKE_FIND_ROOT_PATH={site}", *nowhere, "-DFALCONET_DOWNLOADS=", *options
    printed = run("cmake", "-S", folder / "source", "-B", folder / "build", *options, status=status)
    return " ".join(printed.split())


def test_absent_ones_are_downloaded_and_a_module_that_is_left_out_is_named_last(site):
    printed = configure(site, "-DFALCONET_CLI=OFF")
    assert (
        "pinned releases of fmt, flatbuffers, highway, json, protozero, xxhash, opencl" in printed
    )
    assert "OpenCL module" not in printed
    ending = printed[printed.index("leaves out its Vulkan module") :]
    assert re.search(r"vulkan-headers is missing: .*libvulkan-dev.* downloading .* failed", ending)
    commands = (site.parent / "build" / "compile_commands.json").read_text()
    assert re.search(r"dependencies/highway/source-\w+/include", commands)

    # What has been fetched is kept.
    (site / "fmt-1.tar.gz").unlink()
    assert "Vulkan module" in configure(site, "-DFALCONET_REQUIRE_GPU=ON", status=1)


def test_a_release_with_another_checksum_is_refused(site):
    shutil.copy(site / "json-1.tar.gz", site / "fmt-1.tar.gz")
    for options in ([], [f"-DFALCONET_DOWNLOADS={site}"]):
        assert "isn't the pinned release of fmt" in configure(site, *options, status=1)
    assert not list(site.parent.glob("build/dependencies/fmt/source*"))


def test_a_folder_of_copies_spares_the_downloads(site):
    copies = site.rename(site.with_name("copies"))
    printed = configure(site, "-DFALCONET_CLI=OFF", f"-DFALCONET_DOWNLOADS={copies}")
    assert "Downloading" not in printed
    assert "vulkan-headers-1.tar.gz is absent" in printed


def test_without_fetching_all_that_is_missing_is_named_at_once(site):
    printed = configure(site, "-DFALCONET_DEPENDENCIES=system", status=1)
    assert "Downloading" not in printed
    assert all(package in printed for package in ("libfmt-dev", "libhwy-dev", "libzip-dev"))


def test_an_installed_release_that_is_too_old_is_passed_over(site):
    (package := site / "usr/lib/cmake/hwy").mkdir(parents=True)
    (package / "hwy-config.cmake").write_text("add_library(hwy::hwy INTERFACE IMPORTED)")
    (package / "hwy-config-version.cmake").write_text("set(PACKAGE_VERSION 0.16.0)")
    printed = configure(site, "-DFALCONET_DEPENDENCIES=system", status=1)
    assert "highway is missing: the installed 0.16.0 is older than 1.0.3" in printed


def test_a_project_that_includes_falconet_cannot_spoil_its_build(tmp_path):
    """It lies in a folder like one of ours, has no build type, and has an old Highway."""
    (project := tmp_path / "src" / "platform").mkdir(parents=True)
    (project / "falconet").symlink_to(ROOT)
    (project / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.22)
        project(product C CXX)
        include_directories(headers_of_the_product)
        add_library(hwy::hwy INTERFACE IMPORTED)
        set(hwy_VERSION ${HIGHWAY})
        add_subdirectory(falconet)"""
    )
    build = tmp_path / "build"
    command = "cmake", "-S", project, "-B", build, "-DFALCONET_DEPENDENCIES=system"
    assert "0.16.0 is older" in run(*command, "-DHIGHWAY=0.16.0", status=1)
    run(*command, "-DHIGHWAY=1.2.0", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")

    commands = (build / "compile_commands.json").read_text()
    assert "unity/src_runtime.cpp" in commands and "-O2 -DNDEBUG" in commands
    assert "headers_of_the_product" not in commands
    # The project installs with no build type, and so would skip falconetTargets-release.cmake.
    assert "falconetTargets-noconfig.cmake" in (build / "falconet/cmake_install.cmake").read_text()


def test_a_pinned_library_is_built_once_with_our_toolchain(tmp_path):
    """The toolchain's path is relative, the compiler has an argument, and DESTDIR is set."""
    (tmp_path / "mock").mkdir()
    (tmp_path / "mock" / "mock.c").write_text("int mock = FROM_THE_TOOLCHAIN;")
    (tmp_path / "toolchain.cmake").write_text("add_compile_definitions(FROM_THE_TOOLCHAIN=1)")
    start = "cmake_minimum_required(VERSION 3.22)\nproject(mock C)\n"
    (tmp_path / "mock" / "CMakeLists.txt").write_text(
        f"{start}add_library(mock mock.c)\ninstall(TARGETS mock)"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        f"{start}include({ROOT}/cmake/dependencies/pinned.cmake)\n"
        f"falconet_build_release(mock {tmp_path}/mock {tmp_path}/made/install)"
    )
    command = "cmake", "-B", "build", "--toolchain", "toolchain.cmake"
    options = {"cwd": tmp_path, "env": os.environ | {"CC": "env cc", "DESTDIR": f"{tmp_path}/x"}}
    assert "Building mock" in run(*command, **options)
    assert (tmp_path / "made/install/lib/libmock.a").exists()
    assert "Building mock" not in run(*command, **options)
