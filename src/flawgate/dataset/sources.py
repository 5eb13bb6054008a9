"""The files of a directory, a zip or an S3 prefix, by name. Nothing is unpacked, so no name is a path."""

import os
import stat
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from flawgate.errors import DatasetError
from flawgate.wording import printable

MAX_UNPACKED_BYTES = 100 * 2**30

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp")
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information"}
_UTF8_NAME_FLAG = 0x800


class UnreadableFileError(DatasetError):
    """One file of a source cannot be had. The message leaves out its name."""


class SourceFile(NamedTuple):
    size: int
    fetch: Callable[[], bytes]
    on_disk: bool = False
    """A plain file, which needs no open archive or connection."""

    def read(self, max_bytes: int) -> bytes:
        if self.size > max_bytes:
            raise UnreadableFileError(f"the file is larger than the limit of {max_bytes // 2**20} MB")
        return self.fetch()


@dataclass
class Source:
    files: dict[str, SourceFile] = field(default_factory=dict)
    """By relative path with forward slashes, sorted."""
    ignored: int = 0
    """Hidden files and those that operating systems and trainers leave behind."""
    linked_directories: list[str] = field(default_factory=list)
    """Links that lead out of the source, and are not followed."""
    legacy_names: list[bytes] = field(default_factory=list)
    """The raw names of a zip's entries that are not UTF-8."""

    @property
    def images(self) -> dict[str, SourceFile]:
        return {name: file for name, file in self.files.items() if name.lower().endswith(IMAGE_SUFFIXES)}

    @property
    def non_images(self) -> dict[str, SourceFile]:
        return {name: file for name, file in self.files.items() if not name.lower().endswith(IMAGE_SUFFIXES)}

    def exclude_files(self, patterns: Sequence[str]) -> "Source":
        """Remove each file whose path, or a run of whole components of it, matches a glob pattern."""
        for pattern in patterns:
            glob = f"*/{unicodedata.normalize('NFC', pattern).removeprefix('./').strip('/')}/*"
            self.files = {name: f for name, f in self.files.items() if not fnmatchcase(f"/{name}/", glob)}
            self.linked_directories = [
                name for name in self.linked_directories if not fnmatchcase(f"/{name}/", glob)
            ]
        return self

    def add_all(self, entries: Iterable[tuple[str, SourceFile]]) -> "Source":
        found: dict[str, SourceFile] = {}
        for path, file in entries:
            parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
            if ".." in parts:
                raise DatasetError(f"The entry {path!r} leads out of the source. Pack the files again.")
            if any(map(_is_clutter, parts)):
                self.ignored += 1
                continue
            # macOS spells accents in two code points, and other systems in one.
            name = printable(unicodedata.normalize("NFC", "/".join(parts)))
            if name in found:
                raise DatasetError(f"The source holds two files called {name}. Rename one.")
            found[name] = file
        self.files = dict(sorted(found.items()))
        return self


@contextmanager
def open_source(location: str, endpoint: str | None = None, name_encoding: str = "utf-8") -> Iterator[Source]:
    """`name_encoding` applies to the entries of a zip that do not declare UTF-8."""
    if location.startswith("s3://"):
        yield _list_bucket(location, endpoint)
    elif location.lower().endswith(".zip") and Path(location).is_file():
        with _open_zip(location, name_encoding) as archive:
            yield _list_zip(archive, location)
    else:
        yield list_directory(Path(location))


def list_directory(root: Path, leave_out: Path | None = None) -> Source:
    if not root.is_dir():
        raise DatasetError(f"There is no folder {root}. Check the path.")
    root = root.resolve()
    source = Source()

    def walk(directory: str, prefix: str) -> Iterator[tuple[str, SourceFile]]:
        with os.scandir(directory) as listing:
            entries = list(listing)
        for entry in entries:
            name, path = prefix + entry.name, Path(entry.path)
            leads_out = entry.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root)
            if _is_clutter(entry.name):
                source.ignored += 1
            elif entry.is_dir(follow_symlinks=False):
                if path != leave_out:
                    yield from walk(entry.path, name + "/")
            elif entry.is_symlink() and path.is_dir():
                if leads_out:
                    source.linked_directories.append(printable(name))
            elif leads_out:
                yield name, _refused("it is a link that leads out of the source. Copy the file in")
            elif entry.is_symlink() and not path.exists():
                yield name, _refused("it is a broken link")
            elif entry.is_file():
                yield name, SourceFile(entry.stat().st_size, path.read_bytes, on_disk=True)
            else:
                yield name, _refused("it is not a regular file")

    return source.add_all(walk(str(root), ""))


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER or name.endswith(".cache")


def _refused(reason: str) -> SourceFile:
    def refuse() -> bytes:
        raise UnreadableFileError(reason)

    return SourceFile(0, refuse)


def _open_zip(location: str, name_encoding: str) -> zipfile.ZipFile:
    try:
        try:
            # macOS writes UTF-8 names without the flag that says so.
            return zipfile.ZipFile(location, metadata_encoding=name_encoding)
        except UnicodeDecodeError:
            return zipfile.ZipFile(location)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise DatasetError(f"{location} is not a whole zip file ({error}). Copy or pack it again.") from error


def _list_zip(archive: zipfile.ZipFile, location: str) -> Source:
    members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise DatasetError(
            f"{location} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GB. "
            "Import it in parts."
        )

    def unpack(member: zipfile.ZipInfo) -> bytes:
        if stat.S_ISLNK(member.external_attr >> 16):
            raise UnreadableFileError("it is a link, and links in a zip are not followed")
        try:
            with archive.open(member) as file:
                # The stated size, so that an entry that understates it cannot fill the memory.
                return file.read(member.file_size)
        except Exception as error:  # Each compression method, and encryption, has its own.
            cause = "it needs a password" if member.flag_bits & 1 else printable(str(error))
            raise DatasetError(
                f"Cannot unpack {member.filename!r} from {location}: {cause}. "
                "Unpack the zip and import the folder."
            ) from error

    source = Source()
    if archive.metadata_encoding is None:  # type: ignore[attr-defined]
        legacy = [member for member in members if not member.flag_bits & _UTF8_NAME_FLAG]
        source.legacy_names = [member.orig_filename.encode("cp437") for member in legacy]
    return source.add_all((m.filename, SourceFile(m.file_size, partial(unpack, m))) for m in members)


def _list_bucket(url: str, endpoint: str | None) -> Source:
    from flawgate.storage.s3 import S3Client, translate_s3_errors

    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    prefix = prefix.rstrip("/") + "/" if prefix.strip("/") else ""
    client = S3Client(endpoint)

    def download(key: str) -> bytes:
        with translate_s3_errors(url), client.get_object(bucket_name=bucket, object_name=key) as response:
            return response.read()

    with translate_s3_errors(url):
        listed = client.list_objects(bucket_name=bucket, prefix=prefix, recursive=True)
        sizes = {item.object_name or "": item.size or 0 for item in listed if not item.is_dir}
    if not sizes:
        raise DatasetError(f"There are no files under {url}. Name a prefix that holds images and labels.")
    return Source().add_all(
        (key.removeprefix(prefix), SourceFile(size, partial(download, key))) for key, size in sizes.items()
    )
