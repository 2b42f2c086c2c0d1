"""Models by name."""

import json
import pickle

import numpy as np
import pytest

from lpmt_plugin import InputError
from lpmt_plugin.models import cross_encoder, embedding_model
from tests.onnx_models import write_model

WORDS = {"red": [6, 0], "fox": [0, 8]}


def with_steps(folder, mode, *steps):
    name = write_model(folder, WORDS)
    modules = [{"type": f"sentence_transformers.models.{step}", "path": step} for step in ("Pooling", *steps)]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
    return name


def test_a_folder_is_pooled_as_it_says(tmp_path):
    expected = {
        write_model(tmp_path / "bare", WORDS): [[0.6, 0.8], [0, 1]],
        with_steps(tmp_path / "mean", "mean_tokens"): [[3, 4], [0, 8]],
        with_steps(tmp_path / "first", "cls_token", "Normalize"): [[1, 0], [0, 1]],
    }
    for name, vectors in expected.items():
        embed = pickle.loads(pickle.dumps(embedding_model(name)))
        np.testing.assert_allclose(embed(["red fox", "fox"]), vectors, atol=1e-6)


def test_a_cross_encoder_reads_the_query_with_each_text(tmp_path):
    score = cross_encoder(write_model(tmp_path / "model", {"red": [1], "fox": [10]}, sums=True))
    assert score("red", ["fox fox", "hen", "red"]).tolist() == [21, 1, 2]


def test_a_model_that_cannot_run_is_refused_with_the_cause(tmp_path):
    for load, name, cause in [
        (embedding_model, str(tmp_path / "absent"), "no such folder"),
        (embedding_model, str(tmp_path), "no ONNX file"),
        (embedding_model, "not a/repository/name", "Repo id must be"),
        (embedding_model, with_steps(tmp_path / "max", "max_tokens"), "its step 'max_tokens'"),
        (embedding_model, with_steps(tmp_path / "dense", "mean_tokens", "Dense"), "its step 'Dense'"),
        (cross_encoder, write_model(tmp_path / "embedder", WORDS), "as the cross-encoder"),
    ]:
        with pytest.raises(InputError, match=cause):
            load(name)


@pytest.mark.download
def test_the_usual_name_of_minilm_works():
    cat, kitten, law = embedding_model("sentence-transformers/all-MiniLM-L6-v2")(
        ["a cat", "a kitten", "tax law"]
    )
    assert cat @ cat == pytest.approx(1, abs=1e-5)
    assert cat @ kitten > 0.7 > 0.3 > cat @ law
