"""Serves stored pictures, and signs the URLs with which an <img> tag loads them without a key."""

import hashlib
import hmac
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Literal, NamedTuple

from facesearch.errors import ForbiddenError, NotFoundError
from facesearch.services.access.audit import AuditLog
from facesearch.services.access.expiration_guard import ExpirationGuard
from facesearch.services.access.keys import CONFIGURED_KEY, KeyService
from facesearch.services.photos.previews import PreviewRenderer
from facesearch.store.blobs.base import BlobStore
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import examples, faces, images
from facesearch.store.repositories.classifiers import StoredClassifier, find_classifier
from facesearch.store.repositories.collection_polling import find_collection_by_id
from facesearch.store.repositories.collection_purge import is_hidden
from facesearch.store.repositories.faces import StoredFace
from facesearch.store.repositories.images import StoredImage
from facesearch.store.repositories.keys import ApiKey, find_unrevoked_by_id
from facesearch.vision.file_types import get_download_name

PictureKind = Literal["faces", "images", "sanitized", "previews", "examples"]
UrlSigner = Callable[[PictureKind, int], str]  # maps a picture's id to its signed path

# The `key_id` of FACESEARCH_API_KEY in a signed URL. Stored keys have ids from 1.
CONFIGURED_KEY_ID = 0

_JPEG_MEDIA_TYPE = "image/jpeg"
# Expiry times are rounded up to 1/6 of the TTL, so that URLs repeat and browsers can cache them.
_EXPIRY_BUCKETS_PER_TTL = 6


class Picture(NamedTuple):
    data: bytes
    media_type: str
    filename: str | None = None


class SignedLink(NamedTuple):
    """The parameters of a URL from `create_url_signer`."""

    key_id: int
    kind: PictureKind
    picture_id: int
    expires: int
    signature: str


class _BlobLocation(NamedTuple):
    key: str
    media_type: str = _JPEG_MEDIA_TYPE
    filename: str | None = None
    needs_rendering: bool = False  # True if the picture is derived from this blob, an original


class PictureService:
    def __init__(
        self,
        database: Database,
        blobs: BlobStore,
        previews: PreviewRenderer,
        keys: KeyService,
        expiration_guard: ExpirationGuard,
        audit: AuditLog,
        secret: bytes,
        link_seconds: int,
    ) -> None:
        self._database = database
        self._blobs = blobs
        self._previews = previews
        self._keys = keys
        self._expiration_guard = expiration_guard
        self._audit = audit
        self._secret = secret
        self._ttl_seconds = link_seconds

    def create_url_signer(self, key_id: int) -> UrlSigner:
        """Its paths are valid until they expire or the key `key_id` becomes inactive."""
        bucket_seconds = max(self._ttl_seconds // _EXPIRY_BUCKETS_PER_TTL, 1)
        expires = (int(time.time()) // bucket_seconds + 1) * bucket_seconds + self._ttl_seconds
        issuer_hash = self._hash_issuer(key_id)
        query = f"?key_id={key_id}&expires={expires}&signature="

        def sign_url(kind: PictureKind, picture_id: int) -> str:
            signature = _compute_signature(issuer_hash, kind, picture_id, expires)
            return f"/pictures/{kind}/{picture_id}{query}{signature}"

        return sign_url

    def verify_link(self, link: SignedLink) -> None:
        """Raise ForbiddenError if `link` was altered, has expired, or its key is inactive."""
        key_id, kind, picture_id, expires, signature = link
        expected_signature = _compute_signature(
            self._hash_issuer(key_id), kind, picture_id, expires
        )
        if not hmac.compare_digest(signature.encode(errors="replace"), expected_signature.encode()):
            detail = (
                "`signature` is invalid: the link was altered, or its key was replaced. "
                "Search again for a new link."
            )
            raise ForbiddenError("bad_signature", detail)
        if expires < time.time():
            detail = f"The link has expired (`expires` is {expires}). Search again for a new link."
            raise ForbiddenError("link_expired", detail)
        self.require_active_key(key_id)

    def require_active_key(self, key_id: int) -> None:
        if key_id != CONFIGURED_KEY_ID and not self._keys.is_active(key_id):
            raise _make_inactive_key_error()

    def get_signed_picture(self, link: SignedLink) -> Picture | Future[Picture]:
        """Verify `link`, and return what `schedule_picture` does."""
        self.verify_link(link)
        return self.download_linked_picture(link, "link")

    def download_linked_picture(
        self, link: SignedLink, via: Literal["link", "zip"]
    ) -> Picture | Future[Picture]:
        """Schedule the picture of a verified `link`, and audit it if it is a full-size photo."""
        is_audited = link.kind in ("images", "sanitized")
        if not is_audited and not self._expiration_guard.overdue_names:
            return self.schedule_picture(link.kind, link.picture_id)
        key, collection_name = self._load_key_and_collection_name(link)
        self._expiration_guard.require_readable(key, collection_name)
        picture = self.schedule_picture(link.kind, link.picture_id)
        if is_audited:
            self._audit_download(key, collection_name, link.kind, link.picture_id, via)
        return picture

    def download_original(self, key: ApiKey, collection_name: str, image_id: int) -> Picture:
        """Return an original, and audit it. The caller has checked that `key` may read it."""
        picture = self.get_picture("images", image_id)
        self._audit_download(key, collection_name, "images", image_id, "key")
        return picture

    def _audit_download(
        self, key: ApiKey, collection_name: str | None, kind: PictureKind, image_id: int, via: str
    ) -> None:
        action = "download" if kind == "images" else "download_sanitized"
        self._audit.buffer_action(key, action, collection_name, image_id=image_id, via=via)

    def _load_key_and_collection_name(self, link: SignedLink) -> tuple[ApiKey, str | None]:
        """Return the key that requested `link`, and the name of its picture's collection."""
        key: ApiKey | None = CONFIGURED_KEY
        with self._database.connect() as connection:
            if link.key_id != CONFIGURED_KEY_ID:
                key = find_unrevoked_by_id(connection, link.key_id)
            owner = _find_owner(connection, link.kind, link.picture_id)
            collection = find_collection_by_id(connection, owner.collection_id) if owner else None
        if key is None:
            raise _make_inactive_key_error()
        return key, collection.name if collection else None

    def schedule_picture(self, kind: PictureKind, picture_id: int) -> Picture | Future[Picture]:
        """Return the picture or, if it must be rendered, a future that the caller may cancel."""
        blob = self._locate_blob(kind, picture_id)
        if not blob.needs_rendering:
            return self._load_picture(kind, picture_id, blob)
        if kind == "previews" and (
            jpeg := self._previews.find_cached_preview(picture_id, blob.key)
        ):
            return Picture(jpeg, _JPEG_MEDIA_TYPE)
        # The task locates the blob again, since the photo may be redacted while it is queued.
        return self._previews.submit_render(partial(self.get_picture, kind, picture_id))

    def get_picture(self, kind: PictureKind, picture_id: int) -> Picture:
        """Return a picture. The caller has checked access to it."""
        return self._load_picture(kind, picture_id, self._locate_blob(kind, picture_id))

    def _load_picture(self, kind: PictureKind, picture_id: int, blob: _BlobLocation) -> Picture:
        # A request that was queued earlier may have rendered the same preview.
        if kind == "previews" and (
            jpeg := self._previews.find_cached_preview(picture_id, blob.key)
        ):
            return Picture(jpeg, _JPEG_MEDIA_TYPE)
        try:
            data = self._blobs.get(blob.key)
        except NotFoundError:
            # Raises `picture_not_stored` instead if the row was deleted concurrently.
            self._locate_blob(kind, picture_id)
            raise
        if not blob.needs_rendering:
            return Picture(data, blob.media_type, blob.filename)
        if kind == "previews":
            jpeg = self._previews.render_and_cache(picture_id, blob.key, data)
            return Picture(jpeg, _JPEG_MEDIA_TYPE)
        copy = self._previews.render_sanitized_copy(data)
        return Picture(copy.data, copy.media_type, f"photo-{picture_id}.{copy.extension}")

    def _locate_blob(self, kind: PictureKind, picture_id: int) -> _BlobLocation:
        key = None
        with self._database.connect() as connection:
            if kind == "examples":
                key = examples.find_crop_key(connection, picture_id)
            elif kind == "faces":
                face = faces.get_faces_by_id(connection, [picture_id]).get(picture_id)
                if face and not is_hidden(connection, face.collection_id):
                    key = face.thumbnail_key
            elif (image := images.find_image(connection, picture_id)) and not is_hidden(
                connection, image.collection_id
            ):
                if kind == "previews" and image.preview_key:
                    key = image.preview_key
                elif image.original_key:
                    name = get_download_name(image.filename, image.media_type == _JPEG_MEDIA_TYPE)
                    return _BlobLocation(
                        image.original_key, image.media_type, name, kind != "images"
                    )
        if key is None:
            detail = (
                f"The picture {kind}/{picture_id} is not stored: it was deleted, "
                "or the collection does not keep it."
            )
            raise NotFoundError("picture_not_stored", detail)
        return _BlobLocation(key)

    def _hash_issuer(self, key_id: int) -> hashlib.blake2b:
        # Signing with the configured key's digest invalidates its links when it is replaced.
        issuer = self._keys.configured_digest if key_id == CONFIGURED_KEY_ID else key_id
        return hashlib.blake2b(f"{issuer}/".encode(), key=self._secret, digest_size=16)


def _compute_signature(
    issuer_hash: hashlib.blake2b, kind: str, picture_id: int, expires: int
) -> str:
    link_hash = issuer_hash.copy()
    link_hash.update(f"{kind}/{picture_id}/{expires}".encode())
    return link_hash.hexdigest()


def _find_owner(
    connection: Connection, kind: PictureKind, picture_id: int
) -> StoredImage | StoredFace | StoredClassifier | None:
    """Return the row that has the picture's `collection_id`."""
    if kind == "faces":
        return faces.get_faces_by_id(connection, [picture_id]).get(picture_id)
    if kind == "examples":
        classifier_id = examples.find_classifier_id(connection, picture_id)
        return find_classifier(connection, classifier_id) if classifier_id else None
    return images.find_image(connection, picture_id)


def _make_inactive_key_error() -> ForbiddenError:
    detail = "The key that requested this link is revoked, expired or has no collection."
    return ForbiddenError("link_expired", detail)
