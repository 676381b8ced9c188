"""Protocol buffers by field number, which is all that the few messages here need."""

from collections import defaultdict


def encode(fields):
    """`{number: value}`, where a value is an int, text, bytes, a nested dict, or a list for a repeated field."""
    output = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                output += _varint(number << 3) + _varint(value)
            else:
                data = encode(value) if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
                output += _varint(number << 3 | 2) + _varint(len(data)) + data
    return output


def struct(mapping):
    """The fields of a google.protobuf.Struct, for mappings, lists and text."""

    def value(item):
        if isinstance(item, list):
            return {6: {1: [value(each) for each in item]}}
        return {5: struct(item)} if isinstance(item, dict) else {3: item}

    return {1: [{1: key, 2: value(item)} for key, item in mapping.items()]}


class Message:
    def __init__(self, data):
        self._fields = defaultdict(list)
        stream = iter(data)
        while (key := _read_varint(stream)) is not None:
            value = _read_varint(stream)
            self._fields[key >> 3].append(bytes(next(stream) for _ in range(value)) if key & 7 == 2 else value)

    def number(self, field):
        return next(iter(self._fields[field]), 0)

    def all(self, field):
        return self._fields[field]

    def data(self, field):
        return next(iter(self._fields[field]), b"")

    def text(self, field):
        return self.data(field).decode()


def _varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _read_varint(stream):
    value = 0
    for position, byte in enumerate(stream):
        value |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return value
    return None
