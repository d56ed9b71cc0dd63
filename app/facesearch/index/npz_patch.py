"""Overwrites rows of the arrays of an uncompressed .npz file in place."""

import io
import os
import struct
import zipfile
import zlib
from pathlib import Path

from facesearch.core.arrays import Ids, read_array

# The last fields of a zip member's local header: the lengths of its name and of its extra field.
_LOCAL_HEADER = struct.Struct("<26xHH")


def fill_rows(path: Path, rows: Ids, value_by_name: dict[str, int], comment: bytes) -> None:
    """Set `rows` of each named array to its value, and then the archive's comment.

    Raise BadZipFile if an array is corrupt. A crash in between leaves a wrong checksum.
    """
    with path.open("r+b") as file, zipfile.ZipFile(file, "a") as archive:
        descriptor = file.fileno()
        for name, value in value_by_name.items():
            member = archive.getinfo(f"{name}.npy")
            content = archive.read(member)
            array = read_array(io.BytesIO(content))
            array[rows] = value
            array_header = content[: len(content) - array.nbytes]
            member.CRC = zlib.crc32(array.data, zlib.crc32(array_header))
            local_header = os.pread(descriptor, _LOCAL_HEADER.size, member.header_offset)
            start = member.header_offset + _LOCAL_HEADER.size + len(array_header)
            start += sum(_LOCAL_HEADER.unpack(local_header))
            for row in rows.tolist():
                os.pwrite(descriptor, array[row].tobytes(), start + row * array.strides[0])
        os.fsync(descriptor)
        archive.comment = comment  # Closing then writes the directory, with the new checksums.
