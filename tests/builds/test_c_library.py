"""libarmnorm as C programmers get it: through CMake, and from `make lib`."""

import json
import textwrap

import pytest

from tools import cmake, compilers, library
from tools.check_wheel import EXPORTS, interface
from tools.emulate import qemu
from tools.system import output, run
from tools.targets import TARGETS

from support import ROOT

EXAMPLE = ROOT / "examples/from_c.c"


def assert_prints_what_it_says(*command):
    printed = output(*command)
    assert printed
    assert textwrap.indent(printed, " *     ") in EXAMPLE.read_text()


@pytest.mark.parametrize("way", ["add_subdirectory", "FetchContent", "find_package"])
def test_a_cmake_project_uses_it(tmp_path, way):
    folder, prefix = tmp_path / "build", tmp_path / "moved"
    if way == "find_package":
        run("cmake", "--install", library.compile_with("native"), "--prefix", tmp_path / "prefix")
        (tmp_path / "prefix").rename(prefix)
    options = cmake.options_for(compilers.named("native"), tmp_path)
    options += [f"-DWAY={way}", f"-DCHECKOUT={ROOT}", f"-DCMAKE_PREFIX_PATH={prefix}"]
    options += ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    run("cmake", "-S", ROOT / "tests/builds/consumer", "-B", folder, *options, env=cmake.OWN_MAKE)
    run("cmake", "--build", folder, env=cmake.OWN_MAKE)
    assert_prints_what_it_says(folder / "with_armnorm")
    assert_prints_what_it_says(folder / "with_shared")

    for step in json.loads((folder / "compile_commands.json").read_text()):
        flags, ours = step["command"].split(), step["file"] != str(EXAMPLE)
        assert "-Werror" not in flags
        assert {"-O3" in flags, "-DNDEBUG" in flags, f"-I{ROOT}/csrc" in flags} == {ours}


def test_it_exports_the_entry_points_and_starts_no_thread():
    shared = library.build("native") / "libarmnorm.so"
    exported = output("nm", "-D", "--defined-only", "--format=just-symbols", shared).split()
    assert interface(exported) == EXPORTS - {"PyInit__kernels"}
    assert "pthread_create" not in output("nm", "-D", shared)


@pytest.mark.parametrize("kind", ["static", "shared", "c++"])
def test_the_example_on_aarch64(tmp_path, kind):
    target, folder = TARGETS["aarch64"], library.build("gcc-aarch64")
    inputs = {
        "static": [EXAMPLE, folder / "libarmnorm.a"],
        "shared": [EXAMPLE, f"-L{folder}", "-larmnorm", f"-Wl,-rpath,{folder}"],
        "c++": ["-x", "c++", EXAMPLE, "-x", "none", folder / "libarmnorm.a"],
    }[kind]
    # zig targets an older C library than the shared one was linked with.
    compiler = compilers.named("gcc-aarch64") if kind == "shared" else compilers.zig(target)
    run(*compiler.command, "-O2", f"-I{folder}", *inputs, "-o", tmp_path / "a")
    libraries = compilers.libraries_of("gcc-aarch64")
    assert_prints_what_it_says(qemu(target), "-cpu", target.cpu, "-L", libraries, tmp_path / "a")
