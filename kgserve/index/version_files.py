"""A model version on disk: NumPy arrays, JSON names, a FAISS index and the manifest. Nothing is pickled."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import orjson
import xxhash
from numpy.typing import NDArray

from kgserve.index import format_1
from kgserve.index.arrays import pad_rows
from kgserve.index.components import COMPONENTS
from kgserve.index.manifest import FORMAT, Manifest
from kgserve.index.tables import ItemTable
from kgserve.index.version import ARRAY_FIELDS, NESTED_TYPES, Version

MANIFEST_FILE = "manifest.json"
FAISS_FILE = "index.faiss"


class VersionError(Exception):
    """A version is damaged and must not be served."""


class UnsupportedVersionError(VersionError):
    """A version was written by a newer kgserve."""


def save_version(version: Version, directory: Path) -> Manifest:
    """Write the version's files, the manifest last. Return the manifest with the files' checksums."""
    directory.mkdir(parents=True, exist_ok=True)
    # Spare rows let an overlay add items to a copy-on-write mapping, so that workers share the other pages.
    capacity = version.manifest.row_count * 33 // 32 + 1024
    for field in ARRAY_FIELDS:
        for name, array in _flatten_arrays(field, getattr(version, field)):
            padded = pad_rows(array, capacity) if field == "items" else array
            np.save(directory / f"{name}.npy", padded, allow_pickle=False)
    (directory / "item_ids.json").write_bytes(orjson.dumps(version.item_ids))
    (directory / "attributes.json").write_bytes(version.attribute_json)
    if version.faiss_index is not None:
        faiss.serialize_index(version.faiss_index).tofile(directory / FAISS_FILE)
    paths = sorted(path for path in directory.iterdir() if path.name != MANIFEST_FILE)
    checksums = {path.name: _compute_checksum(path) for path in paths}
    manifest = version.manifest.model_copy(update={"checksums": checksums})
    (directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return manifest


def load_version(directory: Path) -> Version:
    """Verify a version's checksums and memory-map its arrays."""
    try:
        document = orjson.loads((directory / MANIFEST_FILE).read_bytes())
        if document["format"] not in (1, FORMAT):
            raise UnsupportedVersionError(
                f"The version in {directory} has format {document['format']}; upgrade kgserve to read it."
            )
        for name, checksum in document["checksums"].items():
            if _compute_checksum(directory / name) != checksum:
                raise VersionError(
                    f"{name} of version {document['name']} is damaged: its checksum differs from the "
                    "manifest's. Train again or roll back."
                )
        sources: dict[str, str | NDArray[Any]] = {}
        if document["format"] == 1:
            document, sources = format_1.migrate_version(document, directory)
        return _map_version(directory, _validate_manifest(document), sources)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise VersionError(f"The version in {directory} cannot be read ({error}); train again.") from error


def _validate_manifest(document: dict[str, Any]) -> Manifest:
    manifest = Manifest.model_validate(document)
    # A default in place of a stored constant would let a code change alter the version's scores.
    for section in (
        manifest,
        manifest.formula,
        manifest.formula.transitions,
        manifest.search,
        *manifest.lists.values(),
    ):
        if missing := type(section).model_fields.keys() - section.model_fields_set:
            raise ValueError(f"the manifest has no key {min(missing)!r}")
    names = {name for profile in manifest.lists.values() for name in profile.weights}
    if unknown := names - COMPONENTS.keys():
        raise UnsupportedVersionError(
            f"Version {manifest.name} has the score component {min(unknown)!r}; upgrade kgserve to read it."
        )
    return manifest


def _map_version(directory: Path, manifest: Manifest, sources: dict[str, str | NDArray[Any]]) -> Version:
    """`sources` has, by array name, another file stem or the array itself."""
    item_files: dict[str, Path] = {}

    def load_field(name: str) -> Any:
        if nested_type := NESTED_TYPES.get(name):
            return nested_type(*(load_field(f"{name}.{field}") for field in nested_type._fields))
        source = sources.get(name, name)
        if not isinstance(source, str):
            return source
        path = directory / f"{source}.npy"
        array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        # One non-finite value makes the sum non-finite, and the sum needs no temporary array.
        if array.dtype.kind == "f" and not np.isfinite(array.sum()):
            raise VersionError(f"{name} of version {manifest.name} contains NaN or infinity; train again.")
        if name.startswith("items."):
            item_files[name.removeprefix("items.")] = path
        return array

    fields = {name: load_field(name) for name in ARRAY_FIELDS}
    fields["items"] = ItemTable(*(array[: manifest.row_count] for array in fields["items"]))
    has_index = FAISS_FILE in manifest.checksums
    return Version(
        manifest=manifest,
        item_ids=orjson.loads((directory / "item_ids.json").read_bytes()),
        attribute_json=(directory / "attributes.json").read_bytes(),
        faiss_index=faiss.deserialize_index(np.fromfile(directory / FAISS_FILE, np.uint8))
        if has_index
        else None,
        item_files=item_files,
        **fields,
    )


def _flatten_arrays(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if name in NESTED_TYPES:
        for field, part in value._asdict().items():
            yield from _flatten_arrays(f"{name}.{field}", part)
    else:
        yield name, value


def _compute_checksum(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
