"""Embedding models and cross-encoders by name, which fastembed runs on the CPU.

A name is one of fastembed's own, or a Hugging Face repository or a folder with an ONNX model and its tokenizer.
The functions that are returned can be pickled, and each process loads a model once.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from lpmt_plugin.errors import InputError, needs_extra
from lpmt_plugin.kernels.arrays import Array

_ONNX_FILES = ("onnx/model.onnx", "model.onnx")
_EXPORTS = {"sentence-transformers/all-minilm-l6-v2": "Xenova/all-MiniLM-L6-v2"}
"""ONNX exports that are used in the place of fastembed's copy, which some mirrors of the hub lack."""

_POOLINGS = {
    "mean": "MEAN",
    "mean_tokens": "MEAN",
    "cls": "CLS",
    "cls_token": "CLS",
    "lasttoken": "LAST_TOKEN",
}
_BATCH = 16


def embedding_model(name: str) -> Callable[[Sequence[str]], Array]:
    """A function from m queries to their vectors (m, d), for ``embed=``. The model is downloaded now, if need be."""
    with _loading("embedding model", name):
        _embed(name, ["A first text shows whether the model runs."])
    return partial(_embed, name)


def cross_encoder(name: str) -> Callable[[str, Sequence[str]], Array]:
    """A function from a query and m texts to m scores, for ``scorer=``. The model is downloaded now, if need be."""
    with _loading("cross-encoder", name):
        _score(name, "A first pair", ["shows whether the model runs."])
    return partial(_score, name)


def _embed(name: str, texts: Sequence[str]) -> Array:
    return np.array(list(_embedder(name).query_embed(list(texts), batch_size=_BATCH)), np.float32)


def _score(name: str, query: str, texts: Sequence[str]) -> Array:
    return np.fromiter(_pair_scorer(name).rerank(query, list(texts), batch_size=_BATCH), np.float32)


@contextmanager
def _loading(kind: str, name: str) -> Iterator[None]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it when it is imported
    with needs_extra("models"):
        import fastembed  # noqa: F401
    try:
        yield
    except (
        Exception
    ) as error:  # the errors of the hub, the tokenizer and ONNX Runtime have no other common base
        raise InputError(
            f"Cannot use {name!r} as the {kind}: {' '.join(str(error).split()):.300}\nName one of fastembed's "
            f"models, or a Hugging Face repository or a folder that has {' or '.join(_ONNX_FILES)}."
        ) from error


@cache
def _embedder(name: str) -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = _EXPORTS.get(name.lower(), name)
    if _is_listed(TextEmbedding, name):
        return TextEmbedding(name)
    folder, file = _files(name)
    pooling, is_normalised = _steps_after(folder)
    if not _is_listed(TextEmbedding, key := folder.as_uri()):
        source = ModelSource(hf=name)
        TextEmbedding.add_custom_model(key, PoolingType[pooling], is_normalised, source, 0, file)
    return TextEmbedding(key, specific_model_path=str(folder))


@cache
def _pair_scorer(name: str) -> Any:
    from fastembed.common.model_description import ModelSource
    from fastembed.rerank.cross_encoder import TextCrossEncoder

    if _is_listed(TextCrossEncoder, name):
        return TextCrossEncoder(name)
    folder, file = _files(name)
    if not _is_listed(TextCrossEncoder, key := folder.as_uri()):
        TextCrossEncoder.add_custom_model(key, ModelSource(hf=name), file)
    return TextCrossEncoder(key, specific_model_path=str(folder))


def _is_listed(kind: Any, name: str) -> bool:
    return any(each["model"].lower() == name.lower() for each in kind.list_supported_models())


def _files(name: str) -> tuple[Path, str]:
    """The model's folder, and its ONNX file there. Of a repository, only that file and the settings are fetched."""
    from huggingface_hub import snapshot_download

    folder = Path(name).expanduser()
    if not folder.is_dir():
        if folder.is_absolute() or name.startswith("."):
            raise FileNotFoundError("there is no such folder.")
        folder = Path(
            snapshot_download(name, allow_patterns=["*.json", *(f"{file}*" for file in _ONNX_FILES)])
        )
    for file in _ONNX_FILES:
        if (folder / file).is_file():
            return folder.absolute(), file
    raise FileNotFoundError("it has no ONNX file.")


def _steps_after(folder: Path) -> tuple[str, bool]:
    """How the tokens' vectors are pooled, and whether the result is normalised.

    A sentence-transformers model states both. Any other gets the commonest steps: the mean, at unit length.
    """
    if not (folder / "modules.json").is_file():
        return "MEAN", True
    modules = json.loads((folder / "modules.json").read_bytes())
    paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    settings = json.loads((folder / paths["Pooling"] / "config.json").read_bytes())
    modes = [
        key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True and "mode_" in key
    ]
    mode = str(settings.get("pooling_mode") or "+".join(modes))
    if others := {*paths, mode} - {"Transformer", "Pooling", "Normalize", *_POOLINGS}:
        raise ValueError(f"fastembed cannot run its step {min(others)!r}.")
    return _POOLINGS[mode], "Normalize" in paths
