"""The Python client: returns `facesearch.api.replies` and raises `facesearch.errors`."""

from facesearch.client.client import Client
from facesearch.client.collection import Collection
from facesearch.client.files import FaceIn, Photo

__all__ = ["Client", "Collection", "FaceIn", "Photo"]
