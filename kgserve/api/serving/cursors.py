"""Pagination cursors. A cursor encodes the keys of the items on all previous pages.

Workers therefore keep no pagination state, and no item repeats if the model or the history changes.
"""

import base64
import binascii
import struct
import zlib

from kgserve.api.http.errors import InvalidFieldProblem
from kgserve.api.http.limits import MAX_CURSOR_DEPTH


def encode_cursor(item_keys: list[int], list_id: bytes) -> str | None:
    """Encode `item_keys` in a cursor that is valid only for `list_id`. Return None at `MAX_CURSOR_DEPTH`."""
    if len(item_keys) >= MAX_CURSOR_DEPTH:
        return None
    payload = struct.pack(f"<{len(item_keys)}I", *item_keys)
    return base64.urlsafe_b64encode(_compute_checksum(payload, list_id) + payload).rstrip(b"=").decode()


def decode_cursor(cursor: str, list_id: bytes) -> list[int]:
    """Return the item keys in `cursor`. Raise 422 if it is corrupt or was issued for another `list_id`."""
    try:
        decoded = base64.urlsafe_b64decode(cursor.encode() + b"==")
    except binascii.Error:
        decoded = b""
    checksum, payload = decoded[:4], decoded[4:]
    if len(payload) % 4 or checksum != _compute_checksum(payload, list_id):
        raise InvalidFieldProblem("cursor", "is not a next_cursor of this list: pass it unchanged or omit it")
    return list(struct.unpack(f"<{len(payload) // 4}I", payload))


def _compute_checksum(payload: bytes, list_id: bytes) -> bytes:
    return zlib.crc32(list_id + payload).to_bytes(4)
