"""Nested settings and tensors in one checksummed safetensors file. Nothing is pickled, so loading runs no code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from torchtzmg.data.writing import write_atomically
from torchtzmg.errors import InputError

_REFERENCE = "$tensor"


def write_archive(path: Path, content: Any) -> None:
    tensors: dict[str, Tensor] = {}

    def set_aside(value: Tensor | np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = str(len(tensors))
        tensor = value.detach().cpu() if isinstance(value, Tensor) else torch.from_numpy(np.array(value, order="C"))
        tensors[name] = tensor.clone(memory_format=torch.contiguous_format)
        return {_REFERENCE: name}

    text = json.dumps(content, default=set_aside)
    write_atomically(path, save(tensors, {"content": text, "sha256": _checksum(text, tensors)}))


def read_archive(path: Path) -> Any:
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (SafetensorError, OSError, UnicodeError) as error:
        raise InputError(f"{path} is damaged, or is not a checkpoint: {error}") from None
    text = metadata.get("content", "")
    if metadata.get("sha256") != _checksum(text, tensors):
        raise InputError(f"{path} is damaged: its checksum does not match. Restore it from a copy, or train again.")
    return json.loads(text, object_hook=lambda item: tensors[item[_REFERENCE]] if _REFERENCE in item else item)


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else b"")
    return digest.hexdigest()
