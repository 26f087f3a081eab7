"""A file that an earlier release rewrote on x86-64 runs on a board that cannot rewrite.

stored/rewritten.onnx holds version 1's five operators. rewritten_activations.onnx holds version 2's
four, with every activation. Neither is ever made again. Each .npz has an input, and what ONNX
Runtime made of it with the original model.
"""

import pytest

from support import ROOT, run_script


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("rewritten", "y mean inv_std narrow"),
        ("rewritten_activations", "y layer mean inv_std narrow"),
    ],
)
def test_it_runs_with_onnxruntime_and_armnorm_alone(name, outputs):
    printed = run_script(f"""
        import sys
        sys.modules["onnx"] = sys.modules["onnx_ir"] = sys.modules["google"] = None
        import armnorm, numpy, onnxruntime

        path = {str(ROOT / f"tests/stored/{name}.onnx")!r}
        stored = numpy.load(path.replace(".onnx", ".npz"))
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library(armnorm.onnxruntime.library_path())
        plain = onnxruntime.InferenceSession(path, options)
        for session in plain, armnorm.onnxruntime.session(path):
            for output, found in zip(session.get_outputs(), session.run(None, dict(x=stored["x"]))):
                limit = 2e-3 if found.dtype == "float16" else 1e-5
                numpy.testing.assert_allclose(found, stored[output.name], limit, limit)
                print(output.name)
    """)
    assert printed.split() == outputs.split() * 2
