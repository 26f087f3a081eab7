"""`rewrite` and its command: what they read, what they write and what they refuse."""

import os
import resource
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from armnorm.onnxruntime import rewrite, session

from small_models import (
    assert_same_results,
    build,
    feeds_for,
    operators,
    options,
    stock,
    values,
)
from support import python, run_script

BODY = """t = Transpose(k) h = MatMul(x, t) y = If(c) <
    then_branch = a () => (float[] o) { o = LayerNormalization(h, w, inner) },
    else_branch = b () => (float[] o) { o = Neg(h) }>"""


@pytest.fixture
def model():
    model = build("float[N,300] x, bool c", BODY, "float[N,?] y", k=(300, 300), w=(300,))
    inner = onnx.numpy_helper.from_array(values("inner", 300), "inner")
    model.graph.node[-1].attribute[0].g.initializer.append(inner)
    return model


def save_outside(model, path, **options):
    Path(path).parent.mkdir(exist_ok=True)
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, **{"location": "weights.bin"} | options)


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_runs_like(path, model):
    assert "armnorm.LayerNorm" in operators(path)
    feeds = feeds_for(model)
    assert_same_results(session(path, options()).run(None, feeds), stock(model).run(None, feeds))


def test_a_path_bytes_or_a_proto(model):
    before = model.SerializeToString()
    Path("in.onnx").write_bytes(before)
    written = set()
    for given in ("in.onnx", Path("in.onnx"), before, model):
        assert len(rewrite(given, Path("out.onnx")).replaced) == 1
        written.add(Path("out.onnx").read_bytes())
    assert len(written) == 1
    assert Path("in.onnx").read_bytes() == model.SerializeToString() == before
    assert sorted(os.listdir()) == ["in.onnx", "out.onnx"]
    assert_runs_like("out.onnx", model)


@pytest.mark.parametrize(
    "how",
    [{}, {"size_threshold": 0}, {"all_tensors_to_one_file": False}],
    ids=["one file", "small tensors too", "many files"],
)
def test_external_data(model, how):
    save_outside(model, "source/in.onnx", **how)
    before = snapshot()
    rewrite("source/in.onnx", "out.onnx")
    assert before.items() <= snapshot().items()
    os.rename("source", "gone")
    assert sorted(os.listdir()) == ["gone", "out.onnx", "out.onnx.data"]
    assert_runs_like("out.onnx", model)

    assert rewrite("out.onnx", "again.onnx").replaced == []
    assert len({onnx.printer.to_text(onnx.load(path)) for path in ("out.onnx", "again.onnx")}) == 1
    os.remove("out.onnx.data")
    assert_runs_like("again.onnx", model)


def test_group_normalization_with_external_data():
    body = "y = GroupNormalization<num_groups=3>(x, w, w)"
    model = build("float[N,300,4] x", body, opset=21, w=(300,))
    save_outside(model, "source/in.onnx")
    assert len(rewrite("source/in.onnx", "out.onnx").replaced) == 1
    (node,) = onnx.load("out.onnx").graph.node
    assert {attribute.name for attribute in node.attribute} == {"axis", "epsilon", "num_groups"}
    feeds = feeds_for(model)
    assert_same_results(session("out.onnx").run(None, feeds), stock(model).run(None, feeds))


def test_rewriting_twice_changes_nothing(model):
    rewrite(model, "once.onnx")
    report = rewrite("once.onnx", "twice.onnx")
    assert (report.replaced, report.skipped, len(report.rewritten_before)) == ([], {}, 1)
    assert "rewritten before" in repr(report)
    assert Path("twice.onnx").read_bytes() == Path("once.onnx").read_bytes()


def test_inputs_outputs_and_metadata_stay(model):
    model.producer_name, model.doc_string, model.model_version = "someone", "about it", 7
    model.graph.doc_string, model.graph.input[0].doc_string = "the graph", "an input"
    onnx.helper.set_model_props(model, {"z": "1", "a": "2"})
    for name, size in (("w", 300), ("unused", 1)):  # w can now be overridden
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, [size]))
    rewrite(model, "out.onnx")
    assert_runs_like("out.onnx", model)
    result = onnx.load("out.onnx")
    assert [tensor.name for tensor in result.graph.initializer].count("w") == 1
    assert [(o.domain, o.version) for o in result.opset_import] == [("", 17), ("armnorm", 1)]
    onnx.checker.check_model(result)
    for each in (model, result):
        each.ClearField("opset_import")
        for field in ("node", "initializer", "value_info"):
            each.graph.ClearField(field)
    assert result == model


def test_the_oldest_files_list_their_weights_as_inputs():
    body = """m = ReduceMean<axes=[1]>(x) d = Sub(x, m) q = Pow(d, two) v = ReduceMean<axes=[1]>(q)
        ve = Add(v, eps) s = Sqrt(ve) y = Div(d, s)"""
    model = build("float[N,8] x, float two, float eps", body, opset=8)
    model.ir_version = 3
    rewrite(model, "out.onnx")
    ours, feeds = session("out.onnx"), {"x": feeds_for(model)["x"]}
    assert operators("out.onnx") == ["armnorm.LayerNorm"]
    assert ([i.name for i in ours.get_inputs()], ours.get_overridable_initializers()) == (["x"], [])
    assert_same_results(ours.run(None, feeds), stock(model).run(None, feeds))


@pytest.mark.parametrize("is_outside", [False, True])
@pytest.mark.parametrize("first", ["LayerNormalization", "Mul"])
def test_sparse_weights(first, is_outside):
    model = build("float[N,300] x", f"n = {first}(x, w) y = MatMul(n, k)", w=(300,))
    parts = [("k", np.float32([1, 2])), ("where", np.array([1, 14]))]
    parts = [onnx.numpy_helper.from_array(array, name) for name, array in parts]
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [300, 2]))
    save_outside(model, "source/in.onnx")
    rewrite("source/in.onnx" if is_outside else model, "out.onnx")
    assert onnx.load("out.onnx").graph.sparse_initializer == model.graph.sparse_initializer
    feeds = feeds_for(model)
    assert_same_results(session("out.onnx").run(None, feeds), stock(model).run(None, feeds))


def test_all_else_stays_as_it_was_stored():
    """ONNX Runtime's optimiser would fold, fuse, convert or annotate each of these."""
    body = """q = QuantizeLinear(x, half) d = DequantizeLinear(q, half)
        kd = DequantizeLinear(k, half) c = Conv(d, kd)
        cq = QuantizeLinear(c, half) cd = DequantizeLinear(cq, half)
        t = Transpose(square) m = MatMul(cd, t) n = LayerNormalization(m, w)
        f = com.microsoft.MatMulNBits<K=32,N=8,bits=4,block_size=32>(n, packed, scales)
        h = Cast<to=10>(f) y = Erf(h)"""
    weights = {"k": np.ones((2, 2, 1, 1), "i1"), "packed": np.ones((8, 1, 16), "u1")}
    model = build("float[N,2,4,32] x", body, "y", square=(32, 32), w=(32,), scales=(8,), **weights)
    rewrite(model, "out.onnx")
    before, after = model.graph, onnx.load("out.onnx").graph
    changed = [new.op_type for old, new in zip(before.node, after.node, strict=True) if old != new]
    assert changed == ["LayerNorm"]
    assert after.initializer == before.initializer


@pytest.mark.parametrize("in_nodes", [False, True])
def test_nodes_in_any_order_and_the_domains_other_name(in_nodes):
    model = build("float[N,8] x", "h = Neg(x) y = LayerNormalization(h, w)", w=(8,))
    model.graph.node.reverse()
    for each in (*model.opset_import, *(model.graph.node if in_nodes else ())):
        each.domain = "ai.onnx"
    rewrite(model, "out.onnx")
    assert_runs_like("out.onnx", model)


def test_external_data_behind_links(model):
    """Hugging Face's cache links each file of a snapshot to a blob in another folder."""
    save_outside(model, "blobs/in.onnx", size_threshold=0)
    os.mkdir("snapshot")
    for name in ("in.onnx", "weights.bin"):
        os.rename(f"blobs/{name}", f"blobs/{name}.blob")
        os.symlink(f"../blobs/{name}.blob", f"snapshot/{name}")
    rewrite("snapshot/in.onnx", "out.onnx")
    assert_runs_like("out.onnx", model)


@pytest.mark.parametrize("shared", [["weights.bin"], ["weights.bin", "in.onnx"]], ids=str)
def test_external_data_in_hugging_faces_shared_store(model, shared):
    """Newer caches link a repository's large blobs to one store, each in a folder of its own."""
    for folder in "repository/blobs", "repository/snapshots/main":
        os.makedirs(folder)
    save_outside(model, "repository/blobs/in.onnx")
    for name in "in.onnx", "weights.bin":
        os.symlink(f"../../blobs/{name}", f"repository/snapshots/main/{name}")
    for name in shared:
        os.makedirs(f"blobs/{name[:2]}")
        os.rename(f"repository/blobs/{name}", f"blobs/{name[:2]}/{name}")
        os.symlink(f"../../blobs/{name[:2]}/{name}", f"repository/blobs/{name}")
    with pytest.raises(ValueError, match="links outside its folder"):
        rewrite("repository/snapshots/main/in.onnx", "out.onnx")
    Path("blobs/.huggingface-shared-blobs").write_text("1")
    rewrite("repository/snapshots/main/in.onnx", "out.onnx")
    assert_runs_like("out.onnx", model)


@pytest.mark.parametrize("link", ["weights.bin", "inner"])
@pytest.mark.parametrize("given_as", ["path", "bytes"])
def test_a_link_out_of_the_models_folder_is_refused(model, link, given_as, monkeypatch):
    os.makedirs("elsewhere/inner")
    location = "inner/weights.bin" if link == "inner" else link
    save_outside(model, "elsewhere/in.onnx", location=location)
    os.mkdir("source")
    os.rename("elsewhere/in.onnx", "source/in.onnx")
    os.symlink(f"../elsewhere/{link}", f"source/{link}")
    monkeypatch.chdir("source")
    with pytest.raises(ValueError, match=r"weights\.bin links outside its folder"):
        rewrite("in.onnx" if given_as == "path" else Path("in.onnx").read_bytes(), "out.onnx")
    assert sorted(os.listdir()) == sorted(["in.onnx", link])


def test_an_output_keeps_its_mode_and_passes_it_to_its_data(model):
    save_outside(model, "source/in.onnx")
    Path("out.onnx").touch(0o600)
    for _ in range(2):
        rewrite("source/in.onnx", "out.onnx")
        assert [os.stat(name).st_mode & 0o777 for name in ("out.onnx", "out.onnx.data")] == [
            0o600
        ] * 2


def test_large_and_small_models_in_turn_under_one_name(model):
    save_outside(model, "source/in.onnx")
    for given in ["source/in.onnx", model, "source/in.onnx"]:
        rewrite(given, "out.onnx")
        assert os.path.exists("out.onnx.data") == (given is not model)
        assert_runs_like("out.onnx", model)
    shutil.copy("out.onnx", "out.onnx.old")
    rewrite(model, "out.onnx")
    assert_runs_like("out.onnx.old", model)


@pytest.mark.parametrize(
    ("body", "versions"),
    [
        ("y = Neg(x)", []),
        ("y = LpNormalization(x)", [1]),
        ("n = LayerNormalization(x, w) y = Relu(n)", [2]),
        ("y = armnorm.RMSNorm<axis=1,epsilon=0.0>(x)", [1]),
        (
            'h = armnorm.RMSNormAct<axis=1,epsilon=0.0,activation="relu">(x) y = Neg(h)',
            [2],
        ),
    ],
)
def test_the_version_that_onnx_runtime_saves_is_not_kept(body, versions):
    model = build("float[N,8] x", body, w=(8,))
    del model.opset_import[1:]
    model.opset_import.add(domain="armnorm", version=1000)
    rewrite(model, "out.onnx")
    assert [each.version for each in onnx.load("out.onnx").opset_import[1:]] == versions


def test_tied_weights_are_written_once():
    model = build(
        "float[N,300] x",
        "n = LpNormalization(x) h = MatMul(n, k) y = MatMul(h, tied)",
        k=(300, 300),
    )
    save_outside(model, "in.onnx")
    model = onnx.load("in.onnx", load_external_data=False)
    model.graph.initializer.append(model.graph.initializer[0])
    model.graph.initializer[1].name = "tied"
    rewrite(model, "out.onnx")
    assert Path("out.onnx.data").read_bytes() == Path("weights.bin").read_bytes()


def test_only_the_outputs_own_data_file_is_overwritten(model):
    save_outside(model, "source/in.onnx")
    for _ in range(2):
        rewrite("source/in.onnx", "out.onnx")
    for share in (shutil.copy, os.replace):
        share("out.onnx", "kept.onnx")
        before = snapshot()
        with pytest.raises(FileExistsError, match=r"out\.onnx\.data belongs to another model"):
            rewrite("source/in.onnx", "out.onnx")
        assert snapshot() == before


@pytest.mark.parametrize(
    ("given", "output", "error", "cause"),
    [
        ("missing.onnx", "out.onnx", FileNotFoundError, "missing.onnx"),
        ("source", "out.onnx", IsADirectoryError, "source"),
        ("cut.onnx", "out.onnx", ValueError, "cut.onnx is not an ONNX model, or is truncated"),
        ("text.onnx", "out.onnx", ValueError, "text.onnx is not an ONNX model"),
        (b"", "out.onnx", ValueError, "the byte string is not an ONNX model"),
        (onnx.ModelProto(), "out.onnx", ValueError, "the ModelProto is not an ONNX model"),
        (7, "out.onnx", TypeError, "give a path, bytes or a ModelProto"),
        ("odd.onnx", "out.onnx", ValueError, "ONNX Runtime cannot load the model: .*Unheard"),
        ("alone.onnx", "out.onnx", FileNotFoundError, "external data file weights.bin is missing"),
        ("short/in.onnx", "out.onnx", ValueError, "weights.bin is truncated"),
        ("short/above.onnx", "out.onnx", ValueError, "weights.bin is outside its folder"),
        (build("float[1] x", "y = Neg(nothing)"), "out.onnx", ValueError, "cannot load.*nothing"),
        (build("float[1] x", "y = LayerNormalization(x)"), "out.onnx", ValueError, "cannot load"),
        ("source/in.onnx", "out.ORT", ValueError, "would read out.ORT as its own format"),
        ("source/in.onnx", "pipe", ValueError, "pipe is not a regular file"),
        ("odd.onnx", "link.onnx", ValueError, "link.onnx is a symbolic link"),
        ("source/in.onnx", "text.onnx", FileExistsError, "belongs to another model"),
        ("source/in.onnx", "source/in.onnx", ValueError, "would change the input"),
        ("source/in.onnx", "link.onnx", ValueError, "would change the input"),
        ("source/in.onnx", "source/weights.bin", ValueError, "would change the input"),
        ("source/in.onnx", "nowhere/out.onnx", FileNotFoundError, "nowhere does not exist"),
        ("source/in.onnx", "source", IsADirectoryError, "is a folder"),
    ],
)
def test_refusals_are_one_line_and_write_nothing(model, capfd, given, output, error, cause):
    for folder in ("source", "short"):
        save_outside(model, f"{folder}/in.onnx")
    os.truncate("short/weights.bin", 1000)
    os.symlink("source/in.onnx", "link.onnx")
    Path("alone.onnx").write_bytes(Path("source/in.onnx").read_bytes())
    Path("cut.onnx").write_bytes(model.SerializeToString()[:-1000])
    Path("text.onnx").write_text("These are words.\n")
    Path("text.onnx.data").write_text("These are someone's weights.\n")
    above = onnx.load("source/in.onnx", load_external_data=False)
    above.graph.initializer[0].external_data[0].value = "../source/weights.bin"
    Path("short/above.onnx").write_bytes(above.SerializeToString())
    os.mkfifo("pipe")
    Path("out.onnx").write_text("an earlier result")
    onnx.save(build("float[1] x", "y = Unheard(x)"), "odd.onnx")
    before = snapshot()
    with pytest.raises(error, match=cause) as raised:
        rewrite(given, output)
    assert "\n" not in str(raised.value)
    assert snapshot() == before
    assert capfd.readouterr() == ("", "")


def test_a_full_disk_leaves_no_output(model):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises((OSError, ValueError)):
            rewrite(model, "out.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir() == []


def test_the_command(model):
    onnx.save(model, "in.onnx")
    done = python("-m", "armnorm", "rewrite", "in.onnx", "out.onnx")
    assert (done.returncode, done.stdout) == (0, "armnorm: 1 replaced, 0 skipped\n"), done.stderr
    assert_runs_like("out.onnx", model)
    done = python("-m", "armnorm", "rewrite", "missing.onnx", "out.onnx")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith("armnorm: [Errno 2] No such file or directory: 'missing.onnx'\n")
    assert "Traceback" not in done.stderr


def test_without_the_extra_the_error_says_what_to_install(model):
    onnx.save(model, "in.onnx")
    printed = run_script("""
        import sys, armnorm
        for missing in ("onnx_ir", "onnxruntime"):
            sys.modules[missing] = None
            try:
                armnorm.onnxruntime.rewrite("in.onnx", "out.onnx")
            except ImportError as error:
                print(error)
    """)
    first, second = printed.splitlines()
    assert 'pip install "onnx-ir"' in first
    assert 'pip install "onnxruntime"' in second


@pytest.mark.slow
@pytest.mark.parametrize("given_as", ["path", "proto"])
def test_over_2_gb(given_as):
    rows, last = 290_000, np.arange(1000, dtype="f4")
    body = "g = Gather(a, i) h = Gather(b, i) s = Add(g, h) y = LayerNormalization(s, w)"
    model = build("int64[N] i", body, w=(1000,))
    for name in "ab":
        with open(name, "wb") as file:  # zeros, but for the last row
            file.seek((rows - 1) * last.nbytes)
            file.write(last.tobytes())
        table = model.graph.initializer.add(name=name, data_type=1, dims=[rows, 1000])
        table.data_location = onnx.TensorProto.EXTERNAL
        table.external_data.add(key="location", value=name)
    onnx.save(model, "in.onnx")
    feeds = {"i": np.array([0, rows - 1])}
    wanted = stock("in.onnx").run(None, feeds)
    assert (
        len(rewrite("in.onnx" if given_as == "path" else onnx.load("in.onnx"), "out.onnx").replaced)
        == 1
    )
    assert os.path.getsize("out.onnx.data") > 1 << 31
    assert_same_results(session("out.onnx").run(None, feeds), wanted)
    os.remove("out.onnx.data")
