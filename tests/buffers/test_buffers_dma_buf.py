"""Real dma-bufs, in a virtual machine, since few kernels that run tests can make one."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

if "FALCONET_FULL" not in os.environ or platform.machine() != "x86_64":
    pytest.skip("it is part of `make test-full`, on x86-64", allow_module_level=True)

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["FALCONET_BUILD"])


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """Debian's, which has udmabuf and the system heap. It is unpacked rather than installed."""
    kept = BUILD / "bench-cache" / "vmlinuz"
    if not kept.exists():
        folder = tmp_path_factory.mktemp("kernel")
        needs = output_of("apt-cache", "depends", "linux-image-6.12-amd64")
        output_of(
            "apt-get", "download", re.search(r"Depends: (linux-image\S+)", needs)[1], cwd=folder
        )
        unpack = "dpkg-deb --fsys-tarfile *.deb | tar -x --wildcards './boot/vmlinuz*'"
        output_of("sh", "-c", unpack, cwd=folder)
        kept.parent.mkdir(exist_ok=True)
        shutil.move(next(folder.glob("boot/vmlinuz*")), kept)
    return kept


@pytest.fixture
def initial_files(tmp_path):
    root, guest = tmp_path / "root", BUILD / "bin" / "dma_buf_guest"
    (root / "dev").mkdir(parents=True)
    shutil.copy(ROOT / "examples" / "fashion" / "model.onnx", root)
    output_of("cmake", "--build", BUILD, "--target", guest.name)
    shutil.copy(guest, root / "init")
    for library in re.findall(r"/(\S+) \(", output_of("ldd", guest)):
        (root / library).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"/{library}", root / library)
    output_of("sh", "-c", "find . | cpio --quiet -o -H newc > ../files.cpio", cwd=root)
    return tmp_path / "files.cpio"


def test_the_cpu_runs_on_real_dma_bufs(kernel, initial_files):
    machine = "qemu-system-x86_64 -cpu max -m 512 -nic none -nographic -no-reboot".split()
    boot = "-kernel", kernel, "-initrd", initial_files, "-append", "console=ttyS0 quiet panic=-1"
    console = output_of(*machine, *boot, stdin=subprocess.DEVNULL, errors="replace")
    found = dict(re.findall(r"guest: (.+?): (.+)", console))
    results = [found.get(name) for name in ("heap", "padded rows", "udmabuf")]
    assert results == ["the same"] * 3, console
    assert "output 'scores' is read-only" in found["read-only"]
    assert "has 8192 bytes, but 8193" in found["too large"]
