"""Arrays that offer nothing but DLPack. tests/models has torch's own."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import armnorm

from reference import assert_within_bound
from support import assert_same_bits, float_type, normal, parameters, run_script

HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class Foreign:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Old(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return 1, 0


class Retyped(Old):
    """Exports its array with one byte of the DLTensor changed."""

    def __init__(self, array, field, value):
        self.array, self.field, self.value = array, field, value

    def __dlpack__(self, stream=None):
        capsule = self.array.__dlpack__()
        offset = ctypes.sizeof(ctypes.c_void_p) + {"device": 0, "kind": 12, "lanes": 14}[self.field]
        ctypes.c_uint8.from_address(contents(capsule) + offset).value = self.value
        return capsule


class Writable:
    """Exports another's DLTensor as DLPack 1.0 does, which NumPy can do only from 2.1 on."""

    def __init__(self, array):
        self.old = Old(array) if isinstance(array, np.ndarray) else array

    def __dlpack__(self, max_version):
        self.capsule, word = self.old.__dlpack__(), ctypes.sizeof(ctypes.c_void_p)
        tensor = ctypes.string_at(contents(self.capsule), 3 * word + 24 + (word == 4) * 4)
        header = np.uint32([1, 0]).tobytes() + bytes(2 * word + 8)  # the flags are last
        self.memory, new = (
            ctypes.create_string_buffer(header + tensor),
            ctypes.pythonapi.PyCapsule_New,
        )
        new.restype, new.argtypes = (
            ctypes.py_object,
            [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p],
        )
        return new(self.memory, b"dltensor_versioned", None)


def contents(capsule):
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
    return pointer(capsule, b"dltensor")


def as_bfloat16(bits):
    return Retyped(bits, "kind", 4)


@pytest.mark.parametrize("wrap", [Foreign, Old])
def test_inputs(wrap):
    for kind in ("f4", "f2", "f8", "i1", "u2", "i8"):
        x, (w, b) = np.abs(normal((6, 40)) * 9).astype(kind)[:, ::2], parameters(20)
        y = armnorm.layer_norm(wrap(x), wrap(w), wrap(b))
        assert type(y) is np.ndarray
        assert_same_bits(y, armnorm.layer_norm(x, w, b))
        assert_same_bits(armnorm.LayerNorm(wrap(w), wrap(b))(wrap(x)), y)
        assert_same_bits(armnorm.layer_norm([wrap(row) for row in x], w, b), y)


def test_outputs():
    x, residual = normal((6, 20)), normal((6, 20), seed=1)
    right = armnorm.add_rms_norm(x, residual)
    out, stream = Writable(x), Writable(residual)
    found = armnorm.add_rms_norm(out, stream, out=out, sum_out=stream)
    assert found[0] is out
    assert found[1] is stream
    assert_same_bits(x, right[0])
    assert_same_bits(residual, right[1])


def test_a_capsule_that_cannot_say_read_only_is_not_written():
    x = normal((2, 8))
    before = x.copy()
    armnorm.add_rms_norm(before, before, out=Writable(x.copy()), sum_out=Writable(x.copy()))
    for name in ("out", "sum_out"):
        for output in (Old(x), x.__dlpack__()):
            with pytest.raises(ValueError, match=f"^{name} .*does not say .* may be written"):
                armnorm.add_rms_norm(before, before, **{name: output})
    assert_same_bits(x, before)


def test_metal_memory_is_read_if_the_cpu_shares_it():
    """As MLX's arrays answer on Apple silicon."""

    class Older(Old):
        def __dlpack_device__(self):
            return 8, 0

    class Newer(Older):
        def __dlpack__(self, *, max_version=None, dl_device=None):
            return (Old(x) if dl_device == (1, 0) else Retyped(x, "device", 8)).__dlpack__()

    class Private(Older):
        def __dlpack__(self):
            return Retyped(x, "device", 8).__dlpack__()

    x = normal((2, 8))
    for kind in (Older, Newer):
        assert_same_bits(armnorm.rms_norm(kind(x)), armnorm.rms_norm(x))
    with pytest.raises(TypeError, match="in the CPU's memory"):
        armnorm.rms_norm(Private(x))


def test_a_plan_for_a_capsule_fits_only_its_like():
    """C reads a capsule as it reads a torch tensor, so the second round finds each plan."""
    x = normal((8, 8))
    for view in [x, x.T, x[:4], x[:, ::2], x.view("i4"), x.view("u4"), x.reshape(2, 4, 8)] * 2:
        assert_same_bits(armnorm.rms_norm(view.__dlpack__()), armnorm.rms_norm(view))


def test_an_array_whose_dlpack_does_not_work_is_asked_for_numpys():
    class Wrapper:
        def __array__(self, dtype=None, copy=None):
            return normal((2, 6))

        def __dlpack__(self, **options):
            raise AttributeError

        def __dlpack_device__(self):
            raise NotImplementedError

    assert_same_bits(armnorm.layer_norm(Wrapper()), armnorm.layer_norm(normal((2, 6))))


def test_overlap_and_empty_arrays():
    memory = normal((7, 20))
    right, out = armnorm.layer_norm(memory[:6]), Writable(memory[1:])
    assert armnorm.layer_norm(Foreign(memory[:6]), out=out, return_stats=True)[0] is out
    assert_same_bits(memory[1:], right)
    assert armnorm.rms_norm(Foreign(np.empty((0, 3), "f4"))).shape == (0, 3)


def test_the_exporter_is_released():
    x = normal((2, 8))
    watched = weakref.ref(x)
    armnorm.layer_norm(Foreign(x), out=Writable(x))
    del x
    gc.collect()
    assert watched() is None


@pytest.mark.needs("ml_dtypes")
def test_bfloat16():
    x, w = normal((3, 40), float_type("bfloat16")), normal(40, float_type("bfloat16"))
    foreign = [as_bfloat16(a.view(np.uint16)) for a in (x, w)]
    assert_same_bits(armnorm.rms_norm(*foreign), armnorm.rms_norm(x, w))
    assert_within_bound(armnorm.RMSNorm(foreign[1])(foreign[0]), "rms", x, w)


def test_bfloat16_needs_ml_dtypes_only_for_a_new_result():
    printed = run_script(f"""
    import sys, numpy as np
    sys.modules["ml_dtypes"] = None
    source = open({__file__!r}).read()
    exec("import ctypes\\n" + source[source.index("class Foreign"):source.index("@pytest")])
    import armnorm
    bits = (np.float32([2, -2]).view(np.uint32) >> 16).astype(np.uint16)
    x = as_bfloat16(bits)
    print(armnorm.RMSNorm(x, eps=0)(np.float32([3, 3])))
    armnorm.rms_norm(x, eps=0, out=Writable(x))
    print(*map(hex, bits))
    try:
        armnorm.rms_norm(x)
    except ImportError as error:
        print(error)
    """).splitlines()
    assert printed[:2] == ["[ 2. -2.]", "0x3f80 0xbf80"]
    assert 'pip install "ml_dtypes"' in printed[2]


def test_refusals_say_what_it_is_and_what_to_do():
    x = normal((2, 6))

    class OnAGpu(Foreign):
        def __dlpack_device__(self):
            return 2, 0

    column = np.empty(2, object)
    column[:] = x.tolist()
    for bad, message in [
        (OnAGpu(x), r"is on the device CUDA.*\.cpu\(\)"),
        (Retyped(x, "device", 2), "in the CPU's memory"),
        (Retyped(x, "kind", 9), "has dtype DLPack's kind 9.*convert it"),
        (Retyped(x, "lanes", 4), "has dtype"),
        (Foreign(x.astype(np.complex64)), "has dtype complex64"),
        (Foreign(x.astype(">f4")), "cannot be read"),
        (column, r"is a column of lists.*np\.stack"),
    ]:
        with pytest.raises(TypeError, match=f"^x .*{message}"):
            armnorm.layer_norm(bad)
        with pytest.raises(TypeError, match=f"^Scale .*{message}"):
            armnorm.onnx.layer_normalization(x, bad)
    x.flags.writeable = False
    with pytest.raises(ValueError if HAS_VERSIONS else TypeError, match=r"^out .*read-?only"):
        armnorm.layer_norm(x, out=Foreign(x))
