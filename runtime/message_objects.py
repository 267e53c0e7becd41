"""A message as Flower moves it: a tree of objects, each named by its hash, with the root last."""

from collections.abc import Collection
from typing import cast

from flwr.app import Array, ArrayRecord, Message
from flwr.common.serde import message_from_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.inflatable.inflatable_object import (
    InflatableObject,
    get_all_nested_objects,
    get_object_body,
    get_object_children_ids_from_object_content,
    get_object_type_from_object_content,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from fedmed.protocol.packed import Packed
from fedmed.protocol.wire import attach, block_of
from fedmed.runtime.channel import Objects, Parts
from fedmed.runtime.chunks import Chunk, array_with, bodies_of, cut, names_in

MAX_MESSAGE_BYTES = 1 << 30
# Arrays are cut into objects of 8 MB, but any other record is one object.
MAX_OBJECT_BYTES = 32 << 20
MAX_OBJECTS = 10_000
GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_OBJECT_BYTES + (1 << 20)),
    # Both ends ping a quiet connection. That keeps firewalls from dropping it, and finds a dead one in 30 s.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]
# After the name of an array, this names its bytes.
_DATA = "/data"


class Oversized(ValueError):
    def __init__(self) -> None:
        super().__init__(
            f"a message holds at most {MAX_MESSAGE_BYTES >> 20} MB in {MAX_OBJECTS} parts, "
            f"and a record other than an array {MAX_OBJECT_BYTES >> 20} MB"
        )


def deflate(message: Message, blocks: dict[int, Packed] | None = None) -> Parts:
    """Return the objects, whose chunks are views of the arrays.

    Messages that share bytes can share `blocks`, which is empty at first, so that those are hashed once.
    """
    arrays, blocks = _arrays_in(message), {} if blocks is None else blocks
    try:
        # This is where an Array keeps its chunks. They must not stay, since only we can deflate ours.
        for array in arrays:
            vars(array)["_chunks"] = cut(blocks.setdefault(id(array.data), block_of(array)))
        with no_object_id_recompute():
            objects: Parts = {
                name: part.parts if isinstance(part, Chunk) else [part.deflate()]
                for name, part in get_all_nested_objects(message).items()
            }
    finally:
        for array in arrays:
            vars(array).pop("_chunks", None)
    sizes = [sum(map(len, parts)) for parts in objects.values()]
    _check_size(sizes, sum(len(array.data) for array in arrays))
    return objects


def gather(objects: Objects) -> Parts:
    """Return the objects with each array's bytes in place of its chunks, so that a channel joins them.

    They come from the other party, so any exception may be raised.
    """
    arrays, listed = _of_type(objects, "Array"), 0
    # An array may list one chunk many times, and so unfold to far more parts and bytes than were sent.
    for array in arrays.values():
        if (listed := listed + len(names_in(array))) > MAX_OBJECTS:
            raise Oversized
    data = {name + _DATA: bodies_of(array, objects) for name, array in arrays.items()}
    unfolded = sum(len(body) for bodies in data.values() for body in bodies)
    _check_size([len(content) for content in objects.values()], unfolded)
    chunks = _of_type(objects, "ArrayChunk")
    return data | {name: [content] for name, content in objects.items() if name not in chunks}


def inflate(gathered: Objects, *, hashes_checked: bool = False) -> Message:
    """Return the message of what `gather` gave, which is emptied. Any exception may be raised.

    Args:
        gathered: As it came through the channel.
        hashes_checked: This machine has compared every object with its name.
    """
    root, names = root_of(gathered), [name.removesuffix(_DATA) for name in gathered if name.endswith(_DATA)]
    arrays = {name: array_with(gathered[name], gathered[name + _DATA]) for name in names}
    chunk_names = {id(array.data): names_in(gathered[name]) for name, array in arrays.items()}
    known = dict[str, InflatableObject](arrays)
    message = cast(Message, inflate_object_from_contents(root, gathered, objects=known))
    # Flower makes new Arrays around the same bytes.
    for array in _arrays_in(message) if hashes_checked else ():
        attach(array, Packed(array.data, chunk_names[id(array.data)]))
    gathered.clear()
    name_message(message, root)
    return message


def name_message(message: Message, message_id: str) -> None:
    # A message's id is its hash, so Flower leaves it out of the objects and offers no setter.
    message.metadata.__dict__["_message_id"] = message_id


def root_of(objects: Objects | Parts) -> str:
    return next(reversed(objects))


def tree_of(objects: Objects, name: str) -> ObjectTree:
    children = get_object_children_ids_from_object_content(objects[name])
    return ObjectTree(object_id=name, children=[tree_of(objects, child) for child in children])


def envelope_of(objects: Objects) -> Message:
    """The message without its content, which is what the link keeps in its queue."""
    proto = ProtoMessage.FromString(get_object_body(objects[root_of(objects)], Message))
    proto.metadata.message_id = root_of(objects)
    if not proto.HasField("error"):
        proto.content.SetInParent()
    return message_from_proto(proto)


def _check_size(sizes: Collection[int], array_bytes: int) -> None:
    total = max(sum(sizes), array_bytes)
    if len(sizes) > MAX_OBJECTS or max(sizes) > MAX_OBJECT_BYTES or total > MAX_MESSAGE_BYTES:
        raise Oversized


def _arrays_in(message: Message) -> list[Array]:
    """Flower's `array_records` would leave a cycle, which keeps the bytes until the collector runs."""
    records = message.content.values() if message.has_content() else ()
    return [array for record in records if isinstance(record, ArrayRecord) for array in record.values()]


def _of_type(objects: Objects, kind: str) -> Objects:
    return {name: one for name, one in objects.items() if get_object_type_from_object_content(one) == kind}
