"""What an ONNX file's metadata says of its model."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from ..errors import UserError
from .card import Card

ANY_SIZE_FORMAT = 1
FIXED_SIZE_FORMAT = 2


class Header(Card, kw_only=True):
    """Each field is one metadata entry, holding JSON."""

    max_detections: int
    takes_batches: bool
    format_version: int = ANY_SIZE_FORMAT
    input_size: tuple[int, int] | None = None  # the height and width of a graph of fixed shape
    data: dict[str, Any] | None = None  # the checkpoint's `DataRecord`

    @classmethod
    def parse(cls, metadata: Mapping[str, str], source: object) -> "Header":
        if "format_version" not in metadata:
            raise UserError(f"{source}: this ONNX file was not written by `pyradet export`.")
        if metadata["format_version"] not in (str(ANY_SIZE_FORMAT), str(FIXED_SIZE_FORMAT)):
            raise UserError(f"{source}: export format {metadata['format_version']} needs a newer pyradet; upgrade it.")
        try:
            return msgspec.convert({k: json.loads(v) for k, v in metadata.items() if k in cls.__struct_fields__}, cls)
        except ValueError as error:
            raise UserError(f"{source}: the metadata is damaged: {error}") from None

    def metadata(self) -> dict[str, str]:
        return {key: json.dumps(value) for key, value in msgspec.to_builtins(self).items()}


def is_export(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def read_header(content: bytes, source: object) -> Header:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise UserError(f"{source}: not a readable ONNX file; it may be truncated ({error}).") from error
    return Header.parse({entry.key: entry.value for entry in proto.metadata_props}, source)
