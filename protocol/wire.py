"""Messages to msgpack and back. Whatever is wrong with the bytes, decoding raises WireError."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import msgpack
import msgspec
import numpy as np

from protocol import limits
from protocol.arrays import Array, Floats, Ints
from protocol.errors import WireError
from protocol.messages import AgentMessage, CoordinatorMessage, FromAgent, FromCoordinator, Share

FLOAT = np.dtype("<f8")
_DTYPES: dict[Any, np.dtype[Any]] = {Floats: FLOAT, Ints: np.dtype("<i8")}
_Container = TypeVar("_Container")
# With an array's header, four integers, and the header of the floats.
MAX_SHARE_BYTES = 8 * (1 + limits.MAX_SHARE_FLOATS) + 42
_SHORT_SHARE_BYTES = 2**17
_FIVE_ITEMS, _LONG_BYTES = 0x95, 0xC6  # msgpack's marks
_BYTES = (bytes,)  # stops msgspec from reading text as base64

# Shares are the hot path, so they reuse one packer. Only an agent's main thread sends them.
pack_share: Callable[[Share], bytes] = msgpack.Packer().pack


def encode(message: FromAgent | FromCoordinator) -> bytes:
    """A control message as bytes."""
    fields = msgspec.to_builtins(message, builtin_types=[bytes], enc_hook=_array_to_bytes)
    data: bytes = msgpack.packb(fields)
    if len(data) > limits.MAX_MESSAGE_BYTES:
        # The receiver would drop the connection without a word.
        raise WireError(f"a {type(message).__name__} of {len(data):,} bytes is too large to send")
    return data


def decode_from_agent(data: bytes) -> AgentMessage:
    """A control message that an agent sent."""
    message: AgentMessage = _decode(data, AgentMessage)
    return message


def decode_from_coordinator(data: bytes) -> CoordinatorMessage:
    """A control message that the coordinator sent."""
    message: CoordinatorMessage = _decode(data, CoordinatorMessage)
    return message


def decode_share(data: bytes) -> Share:
    """A share whose floats are finite. Its epoch's mixer knows how many there must be."""
    if len(data) > MAX_SHARE_BYTES:
        raise WireError(f"a share of {len(data):,} bytes is too long")
    try:
        if len(data) > _SHORT_SHARE_BYTES:
            _require_flat(data)
        share: Share = msgpack.unpackb(data, use_list=False, max_array_len=5)
        run, epoch, round, sender, values = share
    except (ValueError, TypeError) as error:
        raise WireError(f"malformed share: {error}") from None
    if not (
        type(run) is type(epoch) is type(round) is type(sender) is int
        and type(values) is bytes
        and not len(values) % 8
    ):
        raise WireError("a share must be four integers and its floats")
    # Only NaN, infinity and magnitudes over 5e303 have these high bytes. This test is ten times
    # as fast as numpy's on a short vector.
    high_bytes = values[7::8]
    if 0x7F in high_bytes or 0xFF in high_bytes:
        raise WireError("a share holds a value that is not finite")
    return share


def _require_flat(data: bytes) -> None:
    """Lists within a long share could take many times its size, so look at its start first."""
    start = msgpack.Unpacker(max_array_len=0, max_map_len=0)
    start.feed(data[:64])
    if data[0] == _FIVE_ITEMS:
        start.read_array_header()
    if len([*itertools.islice(start, 4)]) < 4 or data[start.tell()] != _LONG_BYTES:
        raise ValueError("it is not four integers and its floats")


def _decode(data: bytes, kind: Any) -> Any:
    if len(data) > limits.MAX_MESSAGE_BYTES:
        raise WireError(f"a message of {len(data):,} bytes is too long")
    containers = itertools.count(1)

    def count(container: _Container) -> _Container:
        if next(containers) > limits.MAX_CONTAINERS:
            raise ValueError(f"more than {limits.MAX_CONTAINERS} lists and maps")
        return container

    try:
        fields = msgpack.unpackb(
            data,
            max_array_len=limits.MAX_LIST_LENGTH,
            max_map_len=32,
            max_ext_len=0,
            list_hook=count,
            object_hook=count,
        )
        return msgspec.convert(fields, kind, builtin_types=_BYTES, dec_hook=_array_from_bytes)
    except (ValueError, TypeError, msgspec.DecodeError) as error:  # no ValueError before 0.21
        raise WireError(f"malformed message: {error!s:.200}") from None


def _array_to_bytes(array: Array) -> bytes:
    return array.astype("<f8" if array.dtype.kind == "f" else "<i8", copy=False).tobytes()


def _array_from_bytes(kind: Any, data: Any) -> Array:
    array = np.frombuffer(data, _DTYPES[kind])
    if data and array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError("a value is not finite")
    return array
