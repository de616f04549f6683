"""Runs an ONNX model from the model hub or a folder on this machine's CPUs."""

import hashlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy
from tokenizers import CompiledTokenizer, Tokenizer, Truncation

from headrace.kits.ai.results import FLOAT, EmbeddingError, Outcomes, Vector
from headrace.kits.extra import needs_extra
from headrace.system.cpu_count import usable_cores

# Both libraries read these as they are imported, which is later.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_POOLING, _LENGTH, _STEPS = "1_Pooling/config.json", "sentence_bert_config.json", "modules.json"
_FILES = [*_WEIGHTS, *(f"{name}_data" for name in _WEIGHTS), "tokenizer.json", "config.json", _POOLING, _LENGTH, _STEPS]
_POOLING_MODES = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


class _ModelConfig(NamedTuple):
    """The model's pooling method and maximum input length."""

    pooling: str | None = None
    max_tokens: int | None = None


#: ONNX conversions often omit these settings. These are the originals', by the name in `config.json`.
#: The length in `tokenizer.json` is no guide: for this model it says 128.
_ORIGINALS = {"sentence-transformers/all-MiniLM-L6-v2": _ModelConfig("mean", 256)}


class LocalModel:
    """Produces vectors of length 1.

    Each text is run alone on one thread, with a text for each core at once. No padding or neighbour can then change
    a vector's last digits, and on a processor it is as fast as a batch.
    """

    def __init__(self, name: str, batch_size: int, pooling: str | None, max_tokens: int | None) -> None:
        folder = model_folder(name)
        self._tokenizer_file, self._batch_size = folder / "tokenizer.json", batch_size
        if (weights := _weights(folder)) is None:
            raise EmbeddingError(f'model "{name}" needs tokenizer.json, and {" or ".join(_WEIGHTS)}; see {folder}')
        stated = _read_config(name, folder)
        self._weights, self._pooling = weights, pooling or stated.pooling
        self._max_tokens = max_tokens or stated.max_tokens or 0
        if self._pooling not in _POOLING_MODES.values() or self._max_tokens < 3:
            raise EmbeddingError(
                f'model "{name}" needs pooling="mean" or "cls", and max_tokens= of 3 or more, since its files give '
                f"{stated.pooling} and {stated.max_tokens}; take them from the model's description"
            )
        files = [self._tokenizer_file, *sorted(weights.parent.glob("model.onnx*"))]
        self.identity = [self._pooling, self._max_tokens, *map(_digest, files)]

    def embed(self, texts: list[str], stop: Event) -> Iterator[Outcomes]:
        """See `Model`."""
        if not texts:
            return
        run = partial(self._vector, self._session(), Tokenizer.from_file(str(self._tokenizer_file)).compile())
        with ThreadPoolExecutor(usable_cores()) as threads:
            for start in range(0, len(texts), self._batch_size):
                batch = texts[start : start + self._batch_size]
                yield dict(zip(batch, threads.map(run, batch), strict=True))
                if stop.is_set():
                    return

    def _session(self) -> Any:
        with needs_extra("ai"):
            import onnxruntime
        # For a process that had imported it already.
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(self._weights, options, providers=["CPUExecutionProvider"])

    def _vector(self, session: Any, tokenizer: CompiledTokenizer, text: str) -> Vector:
        tokens = tokenizer.encode(text, padding=None, truncation=Truncation(self._max_tokens + 1))
        if truncated := len(tokens) > self._max_tokens:
            tokens = tokenizer.encode(text, padding=None, truncation=Truncation(self._max_tokens))
        known = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        inputs = {each.name: numpy.array([known[each.name]], numpy.int64) for each in session.get_inputs()}
        states = session.run(None, inputs)[0][0].astype(numpy.float64)
        if states.ndim != 2:
            raise EmbeddingError(f"the first output of {self._weights} is not a vector for each token")
        pooled = states[0] if self._pooling == "cls" else states.mean(axis=0)
        return Vector((pooled / numpy.sqrt((pooled * pooled).sum())).astype(FLOAT).tobytes(), truncated)


def tokenizer_of(name: str) -> tuple[Path, int | None]:
    """Return a model's `tokenizer.json`, and the length of its window if its files state one."""
    folder = model_folder(name)
    if not (folder / "tokenizer.json").is_file():
        raise EmbeddingError(f'model "{name}" has no tokenizer.json; see {folder}')
    return folder / "tokenizer.json", _read_config(name, folder).max_tokens


def model_folder(name: str) -> Path:
    """Return the model's folder: a local path, or a download of this hub name, which may end in `@revision`."""
    if (path := Path(name).expanduser()).is_dir():
        return path
    if name.startswith(("/", ".", "~")):
        raise EmbeddingError(f"there is no model folder {path.absolute()}")
    from huggingface_hub import constants, errors, snapshot_download

    # For a process that had imported it already.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    repository, _, revision = name.partition("@")
    fetch = partial(snapshot_download, repository, revision=revision or None, allow_patterns=_FILES)
    try:
        # Prefer the cached copy, so that a model does not change between a try and its retry.
        with suppress(errors.LocalEntryNotFoundError):
            if _weights(held := Path(str(fetch(local_files_only=True)))):
                return held
        return Path(str(fetch()))
    except (OSError, ValueError) as error:
        raise EmbeddingError(
            f'model "{name}" is not a folder, and the model hub did not give it: {error}; '
            "for a service's model, pass conn_id="
        ) from error


def _weights(folder: Path) -> Path | None:
    """Return the weights file, if the folder has both it and the tokenizer."""
    found = next((folder / each for each in _WEIGHTS if (folder / each).is_file()), None)
    return found if (folder / "tokenizer.json").is_file() else None


def _read_config(name: str, folder: Path) -> _ModelConfig:
    def read(file: str) -> Any:
        try:
            return json.loads((folder / file).read_bytes()) if (folder / file).exists() else {}
        except ValueError as error:
            raise EmbeddingError(f"{folder / file} is not JSON: {error}") from None

    steps = {step["type"].rpartition(".")[2] for step in read(_STEPS)}
    if further := sorted(steps - {"Transformer", "Pooling", "Normalize"}):
        raise EmbeddingError(f'model "{name}" has a {further[0]} step, which is not run here; use it through a service')
    original = _ORIGINALS.get(read("config.json").get("_name_or_path"), _ModelConfig())
    modes = [key for key, value in read(_POOLING).items() if key.startswith("pooling_mode_") and value]
    pooling = "+".join(_POOLING_MODES.get(mode, mode) for mode in modes)
    return _ModelConfig(pooling or original.pooling, read(_LENGTH).get("max_seq_length") or original.max_tokens)


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
