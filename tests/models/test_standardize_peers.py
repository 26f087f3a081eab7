"""standardize beside the functions that it stands in for."""

import re

import numpy as np
import pytest
import scipy.stats
import sklearn.preprocessing
import torch
import transformers

import armnorm

from support import ROOT, assert_same_bits, normal, python

LENGTHS = np.array([800, 321, 17])
VALID = np.arange(800) < LENGTHS[:, None]


def table_with_gaps():
    table = normal((200, 7), np.float64, mean=50) * np.logspace(-3, 3, 7)
    table[:, :5][normal((200, 5), seed=1) > 1] = np.nan
    return table


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
@pytest.mark.parametrize("ddof", [0, 1])
def test_scipys_zscore(axis, nan_policy, ddof):
    table, options = table_with_gaps(), {"axis": axis, "nan_policy": nan_policy, "ddof": ddof}
    right = scipy.stats.zscore(table, **options)
    np.testing.assert_allclose(armnorm.standardize(table, **options), right, atol=1e-12)


@pytest.mark.parametrize("axis", [0, 1])
def test_scikit_learns_scale(axis):
    table = table_with_gaps()
    table[:, 6] = table[0] = 4.0  # a constant column and a constant row
    y = armnorm.standardize(table, axis=axis, nan_policy="omit")
    np.testing.assert_allclose(y, sklearn.preprocessing.scale(table, axis=axis), atol=1e-12)


def test_the_statistics_are_those_of_scikit_learns_scaler():
    scaler = sklearn.preprocessing.StandardScaler().fit(table := table_with_gaps())
    _, mean, std = armnorm.standardize(table, axis=0, nan_policy="omit", return_stats=True)
    np.testing.assert_allclose([mean[0], std[0]], [scaler.mean_, scaler.scale_], rtol=1e-12)


def test_wav2vec2s_feature_extractor():
    sound = (normal(VALID.shape, mean=0.2) * 3000).astype(np.int16)
    clips = [clip[:length].astype(np.float32) for clip, length in zip(sound, LENGTHS, strict=True)]
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    batch = extractor(clips, sampling_rate=16000, padding=True, return_tensors="pt")
    where = batch["attention_mask"]
    y = armnorm.standardize(sound, axis=1, where=where, eps=1e-7, fill=0, dtype=np.float32)
    np.testing.assert_allclose(y, batch["input_values"], atol=2e-6)


def test_speech2texts_feature_extractor():
    clips = [normal(40 * length, seed=length) / 10 for length in LENGTHS]
    raw, right = (
        transformers.Speech2TextFeatureExtractor(do_ceptral_normalize=normalize)(
            clips, sampling_rate=16000, padding=True, return_tensors="np"
        )
        for normalize in (False, True)
    )
    where = raw["attention_mask"][..., None]
    assert not where.all()
    y = armnorm.standardize(raw["input_features"], axis=1, where=where, fill=0)
    # The extractor's float32 sums lose this much to the features' large means.
    np.testing.assert_allclose(y, right["input_features"], atol=2e-4)


def test_tensors_as_x_mask_and_out():
    x = normal(VALID.shape)
    right = armnorm.standardize(x, axis=1, where=VALID)
    for kind in (torch.bool, torch.int64) * 2:  # the second round meets the prepared calls
        tensor, where = torch.tensor(x), torch.tensor(VALID).to(kind)
        assert armnorm.standardize(tensor, axis=1, where=where, out=tensor) is tensor
        assert_same_bits(tensor.numpy(), right)


def test_the_example_agrees_with_numpy():
    done = python(ROOT / "examples/padded_speech.py")
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"at most (\S+)\narmnorm .* ms\nNumPy .* ms", done.stdout)[1]) < 1e-5
