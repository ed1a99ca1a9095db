"""The bytes of a LAS file around its points. laspy would rewrite the header and the records."""

import functools
import itertools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import lazrs
import numpy as np
from laspy.extradims import get_id_for_extra_dim_type
from laspy.vlrs.known import ExtraBytesStruct

from pcjax.errors import InputError
from pcjax.io.limits import check_surplus
from pcjax.io.shelf import scratch_file
from pcjax.io.storing import Chunks, Columns, widened

# Header size, start of the points, number of records, point format, and bytes in a point.
SIZES, SIZES_AT = struct.Struct("<HIIBH"), 94
MINOR_VERSION_AT, WAVEFORMS_AT, EXTENDED_AT, EXTENDED_COUNT_AT = 25, 227, 235, 243
RECORD, EXTENDED_RECORD = struct.Struct("<2x16sHH32s"), struct.Struct("<2x16sHQ32s")
DESCRIPTOR = struct.Struct("<2xBB32s156x")  # of extra bytes: type, options and name
EXTRA_BYTES, LASZIP = (b"LASF_Spec", 4), (b"laszip encoded", 22204)
COMPRESSED, POINT_FORMAT = 0x80, 0x3F
MAX_NAME_BYTES, MAX_EXTRA_FIELDS = 32, 65535 // DESCRIPTOR.size
CUT = "It is truncated or damaged: copy or export it again."


class Frame(NamedTuple):
    """All but the points."""

    header: bytes
    records: list[bytes]
    gap: bytes  # between the records and the points
    tail: bytes  # waveforms and extended records
    tail_at: int


def _number(data: bytes | bytearray, at: int, size: int = 8) -> int:
    """0 for a field that this version's header is too short for."""
    return int.from_bytes(data[at : at + size], "little")


def _pointers(header: bytes | bytearray) -> list[int]:
    """Where the header holds places in the tail."""
    places = (WAVEFORMS_AT, EXTENDED_AT)[: max(0, header[MINOR_VERSION_AT] - 2)]
    return [at for at in places if _number(header, at)]


def _split(data: bytes, at: int, count: int, form: struct.Struct) -> list[bytes]:
    records = []
    for _ in range(count):
        end = at + form.size
        if end > len(data) or (end := end + form.unpack_from(data, at)[2]) > len(data):
            raise InputError(f"it ends within its {count:,} header records. {CUT}")
        records.append(data[at:end])
        at = end
    return records


def _extended(frame: Frame) -> list[bytes]:
    if EXTENDED_AT not in _pointers(frame.header):
        return []
    at, count = _number(frame.header, EXTENDED_AT), _number(frame.header, EXTENDED_COUNT_AT, 4)
    return _split(frame.tail, at - frame.tail_at, count, EXTENDED_RECORD)


def _key(record: bytes) -> tuple[bytes, int]:
    user, number, *_ = RECORD.unpack_from(record)
    return user.partition(b"\0")[0], number


def read_frame(path: Path, points: int) -> Frame:
    """Refuses a file that ends early."""
    size = path.stat().st_size
    with path.open("rb") as file:
        header_size, start, count, kind, width = SIZES.unpack_from(file.read(256), SIZES_AT)
        file.seek(0)
        front = file.read(min(start, size))
        header, records = front[:header_size], _split(front, header_size, count, RECORD)
        places = (_number(header, at) for at in _pointers(header))
        end = min([size, *(place for place in places if place > start)])
        tail_at = end if kind & COMPRESSED else start + points * width
        check_surplus(end - tail_at, width)
        if kind & COMPRESSED:
            chunk_table_at = int.from_bytes(file.read(8), "little", signed=True)
            if chunk_table_at + 8 > size:
                raise InputError(f"it ends within its compressed points. {CUT}")
        file.seek(tail_at)
        gap = front[header_size + sum(map(len, records)) :]
        frame = Frame(header, records, gap, file.read(), tail_at)
    _extended(frame)
    return frame


def check_extra_names(names: list[str], present: int = 0) -> None:
    """Refuses extra fields that LAS has no way to describe."""
    for name in names:
        if len(name.encode()) > MAX_NAME_BYTES:
            raise InputError(
                f"the name of the field {name} is longer than the {MAX_NAME_BYTES} bytes that LAS "
                "allows. Shorten it, or write a PLY file."
            )
    if present + len(names) > MAX_EXTRA_FIELDS:
        raise InputError(f"LAS holds at most {MAX_EXTRA_FIELDS} extra fields. Write a PLY file.")


def _described(old: bytes, extra_bytes: int, added: Columns) -> bytes:
    """The descriptors of the extra bytes, with those of the added fields."""
    starts = range(0, len(old), DESCRIPTOR.size)
    known = sum(ExtraBytesStruct.from_buffer_copy(old, at).dtype().itemsize for at in starts)
    if known > extra_bytes:  # They are left over from fields that were removed.
        old, known = b"", 0
    # Fields are found by adding up sizes, so bytes that had no descriptor need one. laspy takes
    # a size above 7 for flags.
    for at in range(known, extra_bytes, 7):
        old += DESCRIPTOR.pack(0, min(7, extra_bytes - at), f"undescribed_{at}".encode())
    check_extra_names(list(added), len(old) // DESCRIPTOR.size)
    kinds = {
        name: get_id_for_extra_dim_type(c.dtype.newbyteorder("=")) for name, c in added.items()
    }
    return old + b"".join(DESCRIPTOR.pack(kind, 0, name.encode()) for name, kind in kinds.items())


def _body(records: list[bytes], key: tuple[bytes, int]) -> bytes:
    return next((record[RECORD.size :] for record in records if _key(record) == key), b"")


def _put(records: list[bytes], key: tuple[bytes, int], body: bytes) -> None:
    """Gives a record a new body, in its old place if it has one."""
    if key not in map(_key, records):
        records.append(RECORD.pack(*key, 0, b""))
    index = list(map(_key, records)).index(key)
    old = records[index]
    records[index] = old[:20] + len(body).to_bytes(2, "little") + old[22 : RECORD.size] + body


def assemble(
    frame: Frame, extra_bytes: int, parts: Iterator[tuple[np.ndarray, Columns]], compress: bool
) -> Chunks:
    """The file again, with each part's added fields as extra bytes at the end of its points."""
    header, tail, (points, added) = bytearray(frame.header), frame.tail, next(parts)
    header_size, _, _, kind, width = SIZES.unpack_from(header, SIZES_AT)
    kind, more = kind & POINT_FORMAT, sum(column.itemsize for column in added.values())
    # A COPC index describes where the old file kept its points.
    records = [record for record in frame.records if _key(record)[0] != b"copc"]
    for record in _extended(frame):
        if _key(record)[0] == b"copc":
            tail = tail.replace(record, b"", 1)
            struct.pack_into(
                "<I", header, EXTENDED_COUNT_AT, _number(header, EXTENDED_COUNT_AT, 4) - 1
            )
    if added:
        _put(records, EXTRA_BYTES, _described(_body(records, EXTRA_BYTES), extra_bytes, added))
    if compress:
        laszip = lazrs.LazVlr.new_for_compression(kind, extra_bytes + more)
        _put(records, LASZIP, bytes(laszip.record_data()))
    else:
        records = [record for record in records if _key(record) != LASZIP]
    yield b""

    start = header_size + sum(map(len, records)) + len(frame.gap)
    with scratch_file() as body:  # The header comes first, and holds the length of the points.
        body.seek(start)  # LAZ holds a place that is counted from the start.
        compressor = lazrs.ParLasZipCompressor(body, laszip) if compress else None
        for rows, fields in itertools.chain([(points, added)], parts):
            rows = np.frombuffer(widened(rows.data, fields) if fields else rows, np.uint8)
            (compressor.compress_many if compressor else body.write)(rows)
        if compressor:
            compressor.done()
        end, kind = body.seek(0, 2), kind | COMPRESSED * compress
        SIZES.pack_into(header, SIZES_AT, header_size, start, len(records), kind, width + more)
        for at in _pointers(header):
            if (within := _number(header, at) - frame.tail_at) >= 0:
                struct.pack_into("<Q", header, at, (end + within) * bool(tail))
        yield b"".join([header, *records, frame.gap])
        body.seek(start)
        yield from iter(functools.partial(body.read, 1 << 24), b"")
    yield tail
