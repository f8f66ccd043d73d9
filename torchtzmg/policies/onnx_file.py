"""An exported program as ONNX. The few operations that ONNX lacks are spelt in those that it has."""

import logging
import warnings
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from torchtzmg.errors import InputError

_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023  # of a float64


def _searchsorted(edges: Tensor, values: Tensor, **_: object) -> Tensor:
    return (values[..., None] > edges[..., None, :]).sum(-1)


def _shifted_right(bits: Tensor, places: int) -> Tensor:
    return bits.bitwise_right_shift(torch.full_like(bits, places))


def _bits_of(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Of float64 numbers that are 0 or normal."""
    size = torch.where(values == 0, torch.ones_like(values), values.abs())
    powers = 2.0 ** torch.arange(1 - _EXPONENT_BIAS, _EXPONENT_BIAS + 1).double()
    exponent = (size[..., None] >= powers).sum(-1)
    mantissa = ((size / powers[exponent - 1] - 1) * 2**_MANTISSA_BITS).to(dtype)
    return (exponent * 2**_MANTISSA_BITS + mantissa) * (values != 0) + (values < 0).to(dtype) * -(2**63)


def onnx_bytes(program: torch.export.ExportedProgram, inputs: list[str], outputs: list[str], schema: str) -> bytes:
    if not find_spec("onnxscript"):
        raise InputError("ONNX needs onnx and onnxscript. Install the onnx extra.")
    aten, logger = torch.ops.aten, logging.getLogger("torch.onnx")
    spelt_out = {
        aten.searchsorted.Tensor: _searchsorted,
        aten.__rshift__.Scalar: _shifted_right,
        aten.view.dtype: _bits_of,
    }
    level = logger.level
    logger.setLevel(logging.ERROR)  # it lists the operations of libraries that are not installed
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            simpler = program.run_decompositions(spelt_out)
            # The exporter's optimiser can write an invalid graph, and ONNX Runtime has its own.
            exported = torch.onnx.export(
                simpler, input_names=inputs, output_names=outputs, dynamo=True, optimize=False, verbose=False
            )
    finally:
        logger.setLevel(level)
    assert exported is not None
    model: Any = exported.model_proto
    for part in (model, model.graph, *model.graph.node, *model.graph.value_info):
        part.ClearField("metadata_props")  # they hold this machine's paths
    model.metadata_props.add(key="schema.json", value=schema)
    return bytes(model.SerializeToString())
