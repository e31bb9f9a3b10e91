"""Open a file, which may be compressed, as bytes or as text."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

from kgserve.store.errors import UserError

BLOCK_CHARACTERS = 8_000_000
MAX_LINE_CHARACTERS = 8_000_000

_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)


def _find_zip_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Return the only file of `archive`, apart from the metadata that macOS adds."""
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePath(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        names = ", ".join(repr(member.filename) for member in members[:10]) or "none"
        raise UserError(
            f"{archive.filename} is a zip archive of {len(members):,} files ({names}), and only an archive "
            "of one file can be read. Unzip it, and import the files."
        )
    if members[0].flag_bits & 1:
        raise UserError(f"{archive.filename} is an encrypted zip archive. Unzip it, and import its file.")
    return members[0]


def _open_zip_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(_find_zip_member(archive))  # the member keeps the archive's file open


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip_member,
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in DECOMPRESSORS


def get_extension(path: Path) -> str:
    """Return the lower-case extension of the uncompressed content: `.csv` for `orders.CSV.gz`."""
    if path.suffix.lower() == ".zip":
        with open_bytes(path) as member:
            return PurePath(member.name).suffix.lower()
    return PurePath(path.stem if is_compressed(path) else path.name).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with DECOMPRESSORS[path.suffix.lower()](path) if is_compressed(path) else path.open("rb") as file:
            yield file
    except _READ_ERRORS as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding or "utf-8-sig") as text:
            yield text
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding or 'UTF-8'} text. Name its encoding, such as --encoding utf-16 "
            "(Excel's Unicode Text) or --encoding cp1252 (Excel's CSV on Windows), or save it as UTF-8."
        ) from error


def read_line(file: IO[str], path: Path) -> str:
    """Read to the end of the current line, which must be within MAX_LINE_CHARACTERS."""
    line = file.readline(MAX_LINE_CHARACTERS + 1)
    if len(line) > MAX_LINE_CHARACTERS:
        raise UserError(
            f"{path} has a line of more than {MAX_LINE_CHARACTERS:,} characters. "
            "Check that it is a table with one row on each line."
        )
    return line


def read_block(file: IO[str], path: Path) -> str:
    """Read whole lines of about BLOCK_CHARACTERS in total. Return "" at the end of the file."""
    return file.read(BLOCK_CHARACTERS) + read_line(file, path)


def iter_lines(file: IO[str], path: Path) -> Iterator[str]:
    while line := read_line(file, path):
        yield line
