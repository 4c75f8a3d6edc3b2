"""The built-in compiler, in a process that uses it."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")

START = """
import numpy as np, raddle
KERNEL = "kernel twice(x: f32[100]) -> y { y[i] = x[i] * 2.0 }"
"""


def test_it_needs_no_compiler_and_no_folder_and_no_page_is_writable_and_executable(printed):
    code = """
mixed = lambda: [line for line in open("/proc/self/maps") if line.split()[1].startswith("rwx")]
before = mixed()
model = raddle.compile(KERNEL)
print(model.run({"x": np.ones(100, np.float32)})["y"].sum(), mixed() == before)
"""
    assert printed(
        START + code, env={**os.environ, "PATH": "", "RADDLE_CACHE": "/dev/null/no"}
    ) == ("200.0 True")


def test_a_system_that_forbids_generated_code_is_told_of_the_other_compiler(printed, tmp_path):
    (tmp_path / "deny.c").write_text("""
        #include <errno.h>
        #include <sys/mman.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int mprotect(void *start, size_t bytes, int how) {
          return how & PROT_EXEC ? (errno = EACCES, -1) : syscall(SYS_mprotect, start, bytes, how);
        }""")
    subprocess.run(["cc", "-shared", "-fPIC", "deny.c", "-o", "deny.so"], cwd=tmp_path, check=True)
    code = """
try:
    raddle.compile(KERNEL)
except raddle.MissingToolError as error:
    print(error)
print(raddle.compile(KERNEL, compiler="cc").run({"x": np.ones(100, np.float32)})["y"].sum())
"""
    said = printed(START + code, env={**os.environ, "LD_PRELOAD": str(tmp_path / "deny.so")})
    assert "forbids" in said and 'compiler="cc"' in said and said.endswith("200.0")


def test_perf_is_told_the_kernels_names(printed):
    code = "import os; model = raddle.compile(KERNEL); print(os.getpid())"
    path = Path(
        f"/tmp/perf-{printed(START + code, env={**os.environ, 'RADDLE_PERF_MAP': '1'})}.map"
    )
    start, length, name = path.read_text().split()
    path.unlink()
    assert int(start, 16) % 64 == 0 and int(length, 16) > 0 and name == "raddle:y"


@pytest.mark.parametrize("processor", ["", "x86-64-v3"])
def test_no_access_passes_the_end_of_a_tensor(printed, processor):
    code = """
import ctypes, mmap
libc, PAGE = ctypes.CDLL(None), mmap.PAGESIZE
def guarded(values, is_at_end):
    pages = np.frombuffer(mmap.mmap(-1, 3 * PAGE), np.uint8)
    for first in 0, 2 * PAGE:
        assert libc.mprotect(ctypes.c_void_p(pages.ctypes.data + first), PAGE, 0) == 0
    start = 2 * PAGE - values.nbytes if is_at_end else PAGE
    array = pages[start : start + values.nbytes].view(values.dtype)
    array[:] = values
    return array
for name, dtype in dict(u8="u1", i16="i2", f16="f2", i32="i4", f32="f4",
                        f64="f8", i64="i8").items():
    for n in 1, 2, 3, 5, 7, 9, 15, 17, 31, 33:
        for length, dims in (n, None), ("N", {"N": None}):
            model = raddle.compile(f'''kernel k(x: {name}[{length}]) -> y, z, s {{
                y[i] = x[i] * x[0]
                z[i < {length}] = if i > 0 then f32(x[i - 1]) + 1.0 else 0.0
                s[] = sum(i) f64(x[i]) }}''', dims=dims, threads=1)
            for is_at_end in True, False:
                x = guarded(np.arange(1, n + 1).astype(dtype), is_at_end)
                out = {"y": guarded(np.zeros(n, dtype), is_at_end)}
                got = model.run({"x": x}, out=out)
                assert (out["y"] == x).all() and got["s"] == n * (n + 1) / 2
                assert (got["z"][1:] == x[1:]).all()
print("done")
"""
    assert printed(START + code, env={**os.environ, "RADDLE_CPU": processor}) == "done"
