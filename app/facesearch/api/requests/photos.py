"""The request models of the image, face and import routes. Their names are OpenAPI schema names."""

from dataclasses import replace
from typing import Annotated

from fastapi import UploadFile
from pydantic import BeforeValidator, ConfigDict, Field

from facesearch.api.requests.fields import (
    Files,
    IndexList,
    RequestBody,
    broadcast_to_files,
    convert_blank_to_none,
    parse_json_text,
    to_upload,
)
from facesearch.errors import InvalidInputError
from facesearch.formats.attributes import Metadata, PhotoAttributes, Text, Time
from facesearch.formats.sidecars import match_sidecars
from facesearch.formats.upload import Upload
from facesearch.services.photos.preparation import PhotoBatch

_BlankAsNone = BeforeValidator(convert_blank_to_none)
_NoneAsEmptyDict = BeforeValidator(lambda value: {} if value is None else value)
_JsonText = BeforeValidator(parse_json_text)


class PhotosForm(RequestBody):
    """Send each attribute once for all files, or once per file. Empty means no value."""

    files: Files = Field(min_length=1)
    label: list[Annotated[Text | None, _BlankAsNone]] = Field(
        [], description="The name of a person in the photo."
    )
    external_id: list[Annotated[Text | None, _BlankAsNone]] = Field(
        [], description="Your own id for the photo."
    )
    taken_at: list[Annotated[Time | None, _BlankAsNone]] = Field(
        [], description="An ISO 8601 date or time."
    )
    metadata: list[Annotated[Metadata | None, _JsonText, _BlankAsNone]] = Field(
        [], description="A JSON object of up to 64 KiB."
    )
    sidecars: Files = Field([], description="The photos' XMP and Google Takeout JSON files.")
    sidecar_index: IndexList = Field(
        [],
        description="For each sidecar, the zero-based index of its photo in `files`. "
        "If omitted, sidecars are matched by name, as `a.jpg.xmp` or `a.xmp` to `a.jpg`.",
    )

    def to_photo_batch(self) -> PhotoBatch:
        names = PhotoAttributes.model_fields
        columns = [broadcast_to_files(name, getattr(self, name), len(self.files)) for name in names]
        photos = []
        for upload, *row in zip(self._build_uploads(), *columns, strict=True):
            values = {name: value for name, value in zip(names, row, strict=True) if value}
            photos.append((upload, PhotoAttributes(**values)))
        return photos

    def _build_uploads(self) -> list[Upload]:
        uploads = [to_upload(file) for file in self.files]
        sidecars = [to_upload(file) for file in self.sidecars]
        if self.sidecar_index:
            return _attach_sidecars_by_index(uploads, sidecars, self.sidecar_index)
        return _attach_sidecars_by_name(uploads, sidecars) if sidecars else uploads


def _attach_sidecars_by_index(
    uploads: list[Upload], sidecars: list[Upload], indices: list[int]
) -> list[Upload]:
    if len(indices) != len(sidecars) or not all(0 <= index < len(uploads) for index in indices):
        detail = (
            f"`sidecar_index` needs a value from 0 to {len(uploads) - 1} for each of the "
            f"{len(sidecars)} sidecars; received {indices[:20]}."
        )
        raise InvalidInputError("wrong_count", detail)
    for index, sidecar in zip(indices, sidecars, strict=True):
        uploads[index] = replace(uploads[index], sidecars=(*uploads[index].sidecars, sidecar))
    return uploads


def _attach_sidecars_by_name(uploads: list[Upload], sidecars: list[Upload]) -> list[Upload]:
    names = [upload.filename for upload in (*uploads, *sidecars)]
    matches = match_sidecars(names)
    matched_names = {name for sidecar_names in matches.values() for name in sidecar_names}
    repeated_names = {name for name in (*matches, *matched_names) if names.count(name) > 1}
    sidecar_by_name = {sidecar.filename: sidecar for sidecar in sidecars}
    if invalid_names := repeated_names | (sidecar_by_name.keys() ^ matched_names):
        detail = (
            f"{min(invalid_names)!r} cannot be paired by name. Give each file a distinct name, "
            "name a sidecar after its photo, as in a.jpg.xmp, or send `sidecar_index`."
        )
        raise InvalidInputError("unmatched_sidecar", detail)
    return [
        replace(
            upload,
            sidecars=tuple(sidecar_by_name[name] for name in matches.get(upload.filename, ())),
        )
        for upload in uploads
    ]


class Corrections(PhotoAttributes):
    model_config = ConfigDict(json_schema_extra={"examples": [{"label": "speaker"}]})

    metadata: Annotated[Metadata, _NoneAsEmptyDict] = Field({})


class Digests(RequestBody):
    sha256: list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] = Field(max_length=1000)


class Label(RequestBody):
    label: Text | None


class ImportForm(RequestBody):
    file: UploadFile = Field(description="A zip, or a tar with any compression.")
    csv: UploadFile | None = Field(None, description="Defaults to the archive's metadata.csv.")
    labels_from_folders: bool = Field(
        False, description="Label each photo with the name of its directory."
    )
