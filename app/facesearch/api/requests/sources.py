"""The request models of the source routes. Their names are OpenAPI schema names."""

from typing import Annotated, Literal

from fastapi import Path
from pydantic import AfterValidator, Field

from facesearch.api.requests.fields import Id, RequestBody
from facesearch.api.requests.photos import PhotosForm
from facesearch.errors import InvalidInputError
from facesearch.formats.attributes import Text, sanitize_filename
from facesearch.services.sources.ingest import SourceUpload
from facesearch.store.repositories.sources import SourceFile

KEY_PATTERN = r"^[0-9a-z/]{1,2000}$"

SourceId = Annotated[
    str, Path(pattern=r"^[0-9a-z]{1,64}$", description="The client's id of a directory tree.")
]
FileKey = Annotated[
    str, Field(pattern=KEY_PATTERN, description="A digest of the file's path in the tree.")
]
Stamp = Annotated[
    str, Field(pattern=r"^[0-9a-z]{0,64}$", description="A digest of the file's size and times.")
]


class SourcePhotosForm(PhotosForm):
    """An upload, with one `key` and one `stamp` for each file."""

    key: list[FileKey]
    stamp: list[Stamp]

    def to_source_uploads(self) -> list[SourceUpload]:
        if not len(self.files) == len(self.key) == len(self.stamp):
            detail = (
                f"`key` has {len(self.key)} values and `stamp` has {len(self.stamp)}, "
                f"for {len(self.files)} files. Send one of each per file."
            )
            raise InvalidInputError("wrong_count", detail)
        rows = zip(self.key, self.stamp, self.to_photo_batch(), strict=True)
        return [SourceUpload(key, stamp, *photo) for key, stamp, photo in rows]


class SourceFileRecord(RequestBody):
    key: FileKey
    stamp: Stamp = ""
    status: Literal["stored", "rejected", "skipped", "missing"]
    image_id: Id | None = Field(None, description="The photo of a `stored` file.")
    detail: Text | None = None

    def to_source_file(self) -> SourceFile:
        image_id = self.image_id if self.status == "stored" else None
        return SourceFile(self.key, self.stamp, image_id, self.status, self.detail)


class SourceFileRecords(RequestBody):
    files: list[SourceFileRecord] = Field(max_length=1000)


class SourceImage(RequestBody):
    id: Id
    paths: list[Annotated[str, Field(min_length=1), AfterValidator(sanitize_filename)]] = Field(
        [], description="The paths that the photo still has in the tree."
    )


class SourceSyncRequest(RequestBody):
    images: list[SourceImage] = Field(max_length=1000, description="Photos with a missing file.")
    dry_run: bool
