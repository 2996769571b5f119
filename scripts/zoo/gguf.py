"""Reads and writes GGUF files."""

import math
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 = range(13)
PACKING = dict(zip((U8, I8, U16, I16, U32, I32, F32, BOOL, U64, I64, F64), "BbHhIif?Qqd"))
KINDS = {int: U32, float: F32, bool: BOOL, str: STRING}

FLOATS, HALVES, Q8_0, INTEGERS = 0, 1, 8, 26
ELEMENT_BYTES = {FLOATS: 4, HALVES: 2, Q8_0: 34 / 32, INTEGERS: 4}
TYPE_NAMES = {FLOATS: "f32", HALVES: "f16", Q8_0: "q8_0", INTEGERS: "i32"}
ALIGN = 32

Shape = list[int]  # the length of a row comes first
Field = tuple[int, Any]  # a kind and a value; a list is an array of that kind


class Tensor(NamedTuple):
    shape: Shape
    type: int
    data: bytes | memoryview


def size_of(shape: Shape, tensor_type: int) -> int:
    return int(math.prod(shape) * ELEMENT_BYTES[tensor_type])


def field_of(value: Any) -> Field:
    return KINDS[type(value[0] if isinstance(value, list) else value)], value


@dataclass
class Model:
    fields: dict[str, Field]
    tensors: dict[str, Tensor]

    @property
    def arch(self) -> str:
        return str(self.fields["general.architecture"][1])

    def get(self, key: str, default: Any = None) -> Any:
        return self.fields.get(f"{self.arch}.{key}", (None, default))[1]

    def most(self, key: str) -> Any:
        """A figure that may be given for each layer: the largest."""
        value = self.get(key)
        return max(value) if isinstance(value, list) else value

    def set(self, values: dict[str, Any]) -> None:
        self.fields |= {f"{self.arch}.{key}": field_of(value) for key, value in values.items()}


def read(path: Path) -> Model:
    with open(path, "rb") as file:
        raw = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    at = 8

    def take(kind: int) -> Any:
        nonlocal at
        if kind == STRING:
            size = take(U64)
            at += size
            return bytes(raw[at - size : at]).decode()
        (value,) = struct.unpack_from("<" + PACKING[kind], raw, at)
        at += struct.calcsize(PACKING[kind])
        return value

    def field() -> Field:
        kind = take(U32)
        if kind != ARRAY:
            return kind, take(kind)
        kind = take(U32)
        return kind, [take(kind) for _ in range(take(U64))]

    tensor_count, field_count = take(U64), take(U64)
    fields = {take(STRING): field() for _ in range(field_count)}
    index = [
        (take(STRING), [take(U64) for _ in range(take(U32))], take(U32), take(U64))
        for _ in range(tensor_count)
    ]
    data = raw[at + -at % ALIGN :]
    tensors = {
        name: Tensor(shape, kind, data[offset : offset + size_of(shape, kind)])
        for name, shape, kind, offset in index
    }
    return Model(fields, tensors)


def pack(kind: int, value: Any) -> bytes:
    if kind == STRING:
        encoded = str(value).encode()
        return pack(U64, len(encoded)) + encoded
    return struct.pack("<" + PACKING[kind], value)


def write(model: Model, path: Path) -> None:
    head, offset = [b"GGUF", struct.pack("<IQQ", 3, len(model.tensors), len(model.fields))], 0
    # The vocabulary comes last, as it does from llama.cpp's converter.
    for key in sorted(model.fields, key=lambda key: key.startswith("tokenizer.")):
        kind, value = model.fields[key]
        head.append(pack(STRING, key))
        if isinstance(value, list):
            head += [struct.pack("<IIQ", ARRAY, kind, len(value)), *(pack(kind, v) for v in value)]
        else:
            head += [pack(U32, kind), pack(kind, value)]
    for name, (shape, kind, data) in model.tensors.items():
        head.append(pack(STRING, name))
        head.append(struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset))
        offset += len(data) + -len(data) % ALIGN
    with open(path, "wb") as out:
        for blob in (b"".join(head), *(tensor.data for tensor in model.tensors.values())):
            out.writelines([blob, bytes(-len(blob) % ALIGN)])
