"""onnx's node tests for our five operators. Run as a script, it saves them for a slower Python."""

import os
import pickle
import sys
import warnings
from pathlib import Path

OPERATORS = {f"{kind}Normalization" for kind in ("Layer", "RMS", "Lp", "Group", "Instance")}


def generate():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    return [
        (
            case.name,
            case.model.SerializeToString(),
            [
                [[(a.tolist(), a.dtype.name) for a in arrays] for arrays in data]
                for data in case.data_sets
            ],
            {"rtol": case.rtol, "atol": case.atol},
        )
        for case in cases
        if [node.op_type in OPERATORS for node in case.model.graph.node] == [True]
    ]


def load():
    saved = os.environ.get("ARMNORM_ONNX_CASES")
    return pickle.loads(Path(saved).read_bytes()) if saved else generate()


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(generate()))
