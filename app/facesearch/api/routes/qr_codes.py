"""The route that renders a guest link as a QR code."""

import segno
from pydantic import Field

from facesearch.api import replies
from facesearch.api.middleware.access import create_guarded_router, declare_route_policy
from facesearch.api.requests.fields import RequestBody

# 500 characters are at most 2,000 bytes in UTF-8, and error correction level M holds 2,331.
_MAX_TEXT_LENGTH = 500
_PIXELS_PER_MODULE = 20

router = create_guarded_router("/v1", "stewardship")


class QrCodeRequest(RequestBody):
    text: str = Field(
        min_length=1,
        max_length=_MAX_TEXT_LENGTH,
        examples=["https://photos.example.com/find#key=KEY&collection=gala"],
    )


@router.post("/qr-codes", openapi_extra=declare_route_policy("admin"))
def render_qr_code(body: QrCodeRequest) -> replies.QrCode:
    """Renders `text` as a QR code and stores nothing. A POST keeps a link's key out of logs."""
    qr_code = segno.make_qr(body.text, error="m", encoding="utf-8")
    return replies.QrCode(data_url=qr_code.png_data_uri(scale=_PIXELS_PER_MODULE))
