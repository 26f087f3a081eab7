"""Compiles csrc/ into the extension armnorm._kernels, through cffi in API mode.

pip runs this file before it checks the Python version, so it must also import on Python 3.9.
"""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

from cffi import FFI
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CSRC = Path("csrc")
HEADER = CSRC / "include/armnorm.h"
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")  # free-threaded Python has none


def flags_for(compiler: list[str]) -> list[str]:
    """csrc/flags.txt, and csrc/flags-COMPILER-ARCHITECTURE.txt if any. CMake reads both."""
    # macOS's universal builds name two architectures, which -E refuses. They are tuned for ARM.
    if "arm64" in compiler:
        named = {i + j for i, word in enumerate(compiler) if word == "-arch" for j in (0, 1)}
        compiler = [word for i, word in enumerate(compiler) if i not in named] + ["-arch", "arm64"]
    macros = subprocess.check_output([*compiler, "-dM", "-E", "-xc", os.devnull], text=True).split()
    family = "clang" if "__clang__" in macros else "gcc"
    tuned = [
        path
        for path in CSRC.glob(f"flags-{family}-*.txt")
        if f"__{path.stem.split('-')[-1]}__" in macros
    ]
    return [flag for path in [CSRC / "flags.txt", *tuned] for flag in path.read_text().split()]


def write_glue(path: Path) -> None:
    """Write the C file that makes the headers' functions callable from Python."""
    ffi = FFI()
    headers = ["include/armnorm.h", "python/threads.h", "python/cffi.h"]
    *others, functions = ((CSRC / header).read_text() for header in headers)
    # cffi cannot parse attributes. With "...", it asks the compiler where each field lies.
    plain = re.sub(r"__attribute__\(\(.*\)\)", "", "".join(others))
    ffi.cdef("".join(re.findall(r"(?ms)^enum \w* ?\{.*?\};", plain)))
    for struct in re.findall(r"(?ms)^(struct armnorm_(?:array|job) \{.*?)^\};", plain):
        ffi.cdef(struct + "...; };")
    ffi.cdef(re.sub(r"(?m)^#.*", "", functions))
    ffi.set_source("armnorm._kernels", "".join(f'#include "{header}"\n' for header in headers))
    path.parent.mkdir(parents=True, exist_ok=True)
    ffi.emit_c_code(str(path))


class BuildKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        glue = Path(self.build_temp) / "_kernels.c"
        write_glue(glue)
        ext.sources = [*ext.sources, str(glue)]
        ext.extra_compile_args = [*flags_for(self.compiler.compiler_so), "-DNDEBUG", "-g0"]
        super().build_extension(ext)
        # For armnorm.get_include(). A build in place leaves this behind, and uses the tree's own.
        include = Path(self.build_lib) / "armnorm/include"
        include.mkdir(exist_ok=True)
        self.copy_file(str(HEADER), str(include))


setup(
    ext_modules=[
        Extension(
            "armnorm._kernels",
            sources=sorted(map(str, CSRC.rglob("*.c"))),
            depends=sorted(map(str, [*CSRC.rglob("*.h"), *CSRC.glob("flags*.txt")])),
            include_dirs=[str(CSRC), str(CSRC / "include")],
            libraries=["m", "pthread", "dl"],
            py_limited_api=STABLE_ABI,
        )
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if STABLE_ABI else {},
)
