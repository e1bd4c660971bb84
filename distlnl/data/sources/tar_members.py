"""The samples of one foreign tar, from its headers and label members. Nothing is extracted."""

import json
import posixpath
import tarfile
from collections import Counter
from dataclasses import dataclass, field
from typing import BinaryIO

from distlnl.data.decode import SIGNATURE_BYTES, suffix_of
from distlnl.data.sources.label_files import shard_label
from distlnl.data.sources.listing import HIDDEN, NOT_AN_IMAGE, File, Note, Sample, printable
from distlnl.data.sources.tree import has_image_suffix, is_hidden
from distlnl.errors import DataError
from distlnl.storage import Location

_LONGEST_SIDECAR = 2**24


@dataclass(slots=True)
class Scan:
    samples: list[Sample] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    has_sidecars: bool = False


def scan(file: File, name: str, label_field: str, origin: Location) -> Scan:
    """The samples of the plain tar `file`, in the order of their images.

    Members are paired by name, wherever they lie. The label is the `.cls` member, or else the
    `label_field` of the `.json` member; any field but "label" is read from the JSON alone.
    """
    result = Scan()
    images: list[tuple[str, str, tarfile.TarInfo]] = []
    # A name may come again, as in joined tars: the nth image has the nth label.
    labels: dict[str, dict[str, list[str | None]]] = {"cls": {}, "json": {}}
    others = []
    with Location(file.uri).reader() as content:
        for member in _members(content, file, origin):
            path = printable(member.name).removeprefix("./")
            stem, suffix = posixpath.splitext(path)
            kind = suffix[1:].lower()
            if is_hidden(path):
                result.notes.append(Note(HIDDEN, f"{name}/{path}"))
            elif not member.isreg() or member.issparse():
                result.notes.append(Note("skipped: not a plain file", f"{name}/{path}"))
            elif has_image_suffix(path):
                images.append((stem, path, member))
            elif kind in labels:
                text = _read(content, member, _LONGEST_SIDECAR)
                label = _label(text, kind, label_field, f"{origin}: {path}")
                labels[kind].setdefault(stem, []).append(label)
            elif kind != "txt" and suffix_of(_read(content, member, SIGNATURE_BYTES)):
                images.append((stem, path, member))
            else:
                others.append((stem, path))

    kinds = ("cls", "json") if label_field == "label" else ("json",)
    stems = Counter(stem for stem, _ in dict.fromkeys(image[:2] for image in images))
    seen: Counter[str] = Counter()
    owners = set(stems)
    for stem, path, member in images:
        owner = stem
        if not any(stem in sidecars for sidecars in labels.values()):
            # WebDataset's own rule: `a.left.jpg` and `a.cls` are fields of the sample `a`.
            folder, slash, base = stem.rpartition("/")
            owner = folder + slash + base.partition(".")[0]
            if owner in stems and any(owner in sidecars for sidecars in labels.values()):
                result.notes.append(Note("skipped: a sample's second image", f"{name}/{path}"))
                continue
            owners.add(owner)
        found = (labels[kind].get(owner, [])[seen[path] :] for kind in kinds)
        label = next((given[0] for given in found if given and given[0] is not None), None)
        seen[path] += 1
        key = stem if stems[stem] == 1 else path
        result.samples.append(Sample.at(key, label, file, (member.offset_data, member.size)))

    for stem in {**labels["cls"], **labels["json"]}:
        given = [label for kind in kinds for label in labels[kind].get(stem, []) if label]
        if stem in owners:
            result.has_sidecars = True
        elif given:
            result.samples.append(Sample(stem, given[0], problem="the tar has no image for it"))
        else:
            result.notes.append(Note(NOT_AN_IMAGE, f"{name}/{stem}"))
    result.notes += [
        Note(NOT_AN_IMAGE, f"{name}/{path}") for stem, path in others if stem not in owners
    ]
    return result


def _members(content: BinaryIO, file: File, origin: Location) -> list[tarfile.TarInfo]:
    """All members but folders. `tarfile` takes a cut or a damaged header for the end."""
    try:
        with tarfile.open(fileobj=content, mode="r:") as tar:
            members, end = tar.getmembers(), tar.offset
        content.seek(end)
        # More members may follow the end mark, where tars were joined with `cat`.
        while (block := content.read(tarfile.BLOCKSIZE)) and not any(block):
            pass
        if block and content.tell() > end + 2 * tarfile.BLOCKSIZE:
            content.seek(-len(block), 1)
            members += _members(content, file, origin)
        elif block or end + tarfile.BLOCKSIZE > file.size:
            raise tarfile.ReadError(f"no member and no end mark at byte {end:,}")
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise DataError(
            f"The shard {origin} is cut short or damaged ({error}). Copy or write it again, or "
            "move it out of the source."
        ) from None
    return [member for member in members if not member.isdir()]


def _read(content: BinaryIO, member: tarfile.TarInfo, limit: int) -> bytes:
    content.seek(member.offset_data)
    return content.read(min(member.size, limit))


def _label(content: bytes, kind: str, label_field: str, place: str) -> str | None:
    try:
        text = content.decode("utf-8-sig")
        value: object = text
        if kind == "json":
            record = json.loads(text, parse_int=str)
            value = record.get(label_field) if isinstance(record, dict) else None
    except ValueError:
        raise DataError(f"{place} is not valid UTF-8 {kind}. Write the shard again.") from None
    return shard_label(value, place)
