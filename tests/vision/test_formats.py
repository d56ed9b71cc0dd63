"""Camera RAW, JPEG XL, and the unusual JPEG, PNG and TIFF files that viewers display."""

import io
import struct
import subprocess
import zlib

import brotli
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from facesearch.errors import FaceSearchError
from facesearch.vision.decoding import open_image
from facesearch.vision.face import Box
from facesearch.vision.photo import open_photo
from facesearch.vision.redaction import Redaction
from facesearch.vision.sanitize import sanitize_photo
from tests.vision.factories import encode_image, load_sample
from tests.vision.format_factories import (
    build_dng,
    build_red_blue_swapped_profile,
    build_srgb_profile,
    build_tiff_container,
    describe_pixels,
    describe_thumbnail,
    load_colour_sample,
)

SAMPLE = load_colour_sample()
PIXELS = np.asarray(SAMPLE)
MOTION_PHOTO_TRAILER = b"\0\0\0\x18ftypmp42" + b"\x12\xff\x4c\x34" * 30
SRGB_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]


def render_pixels(data):
    return open_photo(data).render_srgb_image(1000)


def compute_error(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected)).mean()


def compute_correlation(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    return np.corrcoef(np.ravel(actual), np.ravel(expected))[0, 1]


def get_error_code(data):
    with pytest.raises(FaceSearchError) as exc_info:
        open_photo(data)
    return exc_info.value.code


def apply_orientation(image, orientation):
    image = image.copy()
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def assert_all_outputs_show(data, expected, max_error):
    """Check the rendered photo, the sanitized copy and the redacted file against `expected`."""
    expected = np.asarray(expected)
    height, width = expected.shape[:2]
    redacted = Redaction(width, height, [Box(10, 10, 20, 20)], []).redact_file(data, str)
    assert compute_error(render_pixels(data), expected) < max_error
    sanitized = Image.open(io.BytesIO(sanitize_photo(data).data)).convert("RGB")
    assert compute_error(sanitized, expected) < max_error + 1
    assert compute_error(render_pixels(redacted)[45:], expected[45:]) < max_error + 2
    assert render_pixels(redacted)[10:30, 10:30].max() < 20


@pytest.fixture
def run_cjxl(tmp_path):
    """Return a function that converts a file with libjxl's reference encoder."""

    def convert_file(data, suffix, *options):
        source, target = tmp_path / f"source.{suffix}", tmp_path / "target.jxl"
        source.write_bytes(data)
        subprocess.run(
            ["cjxl", source, target, "-e", "3", *options], check=True, capture_output=True
        )
        return target.read_bytes()

    return convert_file


@pytest.mark.parametrize("orientation", range(1, 9))
def test_raw_file_is_developed_upright_at_full_size(orientation):
    data = build_dng(SAMPLE, orientation)
    pixels = render_pixels(data)
    assert compute_correlation(pixels, apply_orientation(SAMPLE, orientation)) > 0.95
    assert open_image(data).getexif()[ExifTags.Base.DateTime] == "2019:06:15 10:00:00"
    assert_all_outputs_show(data, pixels, 2)
    assert b"Example" not in sanitize_photo(data).data


def test_small_subject_in_a_dark_raw_scene_is_not_overexposed():
    scene = Image.new("RGB", (1200, 900), (40, 40, 40))
    scene.paste(load_sample(), (500, 400))
    pixels = open_photo(build_dng(scene)).render_detection_image()
    assert (pixels[400:512, 500:592] == 255).mean() < 0.05


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_unreadable_raw_file_is_not_replaced_by_its_thumbnail():
    sensor_tags = {254: 0, 259: 34713}
    unknown_camera = build_tiff_container(
        describe_thumbnail(SAMPLE, {}),
        describe_pixels(np.zeros((4, 4), np.uint16), 32803, sensor_tags),
    )
    lost_sub_ifd = build_tiff_container(describe_thumbnail(SAMPLE, {330: 10**6}))
    signatures = [b"IIRO", b"IIU\0", b"FUJIFILMCCD-RAW ", b"\0\0\0\x18ftypcrx "]
    for data in (
        unknown_camera,
        lost_sub_ifd,
        build_dng(SAMPLE)[:-5000],
        *(prefix + bytes(200) for prefix in signatures),
    ):
        assert get_error_code(data) in ("not_an_image", "damaged_image")


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("orientation", [1, 6])
def test_tiff_main_image_in_a_sub_ifd_is_used(order, orientation):
    thumbnail = describe_thumbnail(SAMPLE, {274: orientation})
    data = build_tiff_container(thumbnail, describe_pixels(PIXELS, 2), order)
    assert_all_outputs_show(data, apply_orientation(SAMPLE, orientation), 0.1)


def test_untagged_tiff_thumbnail_is_not_a_page():
    data = encode_image(SAMPLE.reduce(4), "TIFF", save_all=True, append_images=[SAMPLE])
    assert_all_outputs_show(data, SAMPLE, 0.1)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("full_scale", [4095, 65535])
def test_white_is_zero_tiff_is_not_a_negative(order, full_scale):
    values = np.uint16((1 - np.asarray(load_sample())[..., 0] / 255) * full_scale)
    data = build_tiff_container(describe_pixels(values, 0), order=order)
    assert_all_outputs_show(data, load_sample(), 1)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "LA"])
def test_jpeg_xl_is_decoded(run_cjxl, mode):
    data = run_cjxl(encode_image(SAMPLE.convert(mode)), "png")
    assert open_photo(data).media_type == "image/jxl"
    assert_all_outputs_show(data, SAMPLE.convert(mode).convert("RGB"), 3)
    assert get_error_code(data[: len(data) // 2]) == "damaged_image"


def test_jpeg_xl_is_rotated_once_and_has_its_metadata(run_cjxl):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "Ann"})
    data = run_cjxl(encode_image(SAMPLE, "JPEG", quality=95, exif=exif, xmp=b"<a/>"), "jpg")
    image = open_image(data)
    assert (image.getexif()[ExifTags.Base.Artist], image.info["xmp"]) == ("Ann", b"<a/>")
    assert image.info["original_orientation"] == 6
    assert not Image.open(io.BytesIO(sanitize_photo(data).data)).getexif()
    assert_all_outputs_show(data, apply_orientation(SAMPLE, 6), 3)


def test_jpeg_xl_bombs_are_bounded(run_cjxl):
    side_bits = 0b10 | 19_999 << 2  # a U32 field with 18 bits
    huge_header = b"\xff\x0a" + (side_bits << 1 | 1 << 21 | 0b11 << 24).to_bytes(40, "little")
    assert get_error_code(huge_header) == "too_many_pixels"
    data = run_cjxl(encode_image(SAMPLE), "png", "--container=1")
    for size, expected_size in ((100, 100), (2**26, 0)):
        content = b"brobxml " + brotli.compress(bytes(size), quality=1)
        box = struct.pack(">I", len(content) + 4) + content
        assert len(open_image(data[:32] + box + data[32:]).info["xmp"]) == expected_size
    animation = encode_image(SAMPLE, "GIF", save_all=True, append_images=[load_sample("s2")])
    assert get_error_code(run_cjxl(animation, "gif")) == "multi_page"


JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"subsampling": 0}]


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize("trailer", [b"", MOTION_PHOTO_TRAILER], ids=len)
def test_jpeg_without_end_marker_is_accepted_unless_a_part_is_lost(options, trailer):
    image = SAMPLE.resize((276, 336))
    data = encode_image(image, "JPEG", quality=90, **options)
    assert np.array_equal(render_pixels(data[:-2] + trailer), render_pixels(data))
    assert_all_outputs_show(data[:-20] + trailer, image, 3)
    for kept_fraction in (0.1, 0.5) if "progressive" in options else (0.1, 0.5, 0.95):
        truncated = data[: int(len(data) * kept_fraction)]
        assert get_error_code(truncated + trailer) == "damaged_image"


@pytest.mark.parametrize(
    ("marker", "content"), [(0xE0, b"JFIF\0"), (0xE2, b"ICC_PROFILE\0"), (0xEE, b"Adobe")]
)
def test_jpeg_with_a_short_metadata_segment_is_accepted(marker, content):
    data = encode_image(SAMPLE, "JPEG")
    segment = struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content
    assert np.array_equal(render_pixels(data[:2] + segment + data[2:]), render_pixels(data))


def test_jpeg_with_a_grey_bottom_and_no_end_marker_is_accepted():
    image = ImageOps.pad(SAMPLE, (92, 400), color=(128,) * 3, centering=(0, 0))
    assert compute_error(render_pixels(encode_image(image, "JPEG")[:-2]), image) < 3


@pytest.mark.parametrize("add_chunk", ["add_text", "add_itxt"])
def test_png_metadata_may_exceed_1_mb(add_chunk):
    info = PngImagePlugin.PngInfo()
    getattr(info, add_chunk)("Comment", "a " * 1_500_000, zip=True)
    profile = build_srgb_profile() + bytes(3_000_000)
    assert (
        compute_error(
            render_pixels(encode_image(SAMPLE, pnginfo=info, icc_profile=profile)), SAMPLE
        )
        == 0
    )


def test_png_text_bomb_is_rejected():
    info = PngImagePlugin.PngInfo()
    info.add(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(65 * 2**20), 1))
    assert get_error_code(encode_image(SAMPLE, pnginfo=info)) == "damaged_image"


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF", "lossless JXL", "JXL"])
def test_icc_profile_is_applied(format, run_cjxl):
    open_image(encode_image(SAMPLE))  # Registers the HEIF encoder.
    stored = Image.fromarray(PIXELS[..., ::-1])
    options = {"icc_profile": build_red_blue_swapped_profile(), "quality": 95}
    if format.endswith("JXL"):
        distance = "1" if format == "JXL" else "0"
        data = run_cjxl(encode_image(stored, **options), "png", "-d", distance)
    else:
        data = encode_image(
            stored, format, **options | {"quality": None} if format == "TIFF" else options
        )
    assert compute_error(stored, SAMPLE) > 20
    assert compute_error(open_photo(data).render_crop(np.eye(3), 92), PIXELS[:92]) < 4
    assert_all_outputs_show(data, SAMPLE, 4)


@pytest.mark.parametrize(
    "profile", [build_srgb_profile(), b"corrupt", bytes(16) + b"RGB "], ids=len
)
def test_srgb_or_corrupt_profile_changes_nothing(profile):
    assert np.array_equal(render_pixels(encode_image(SAMPLE, icc_profile=profile)), PIXELS)


@pytest.mark.parametrize("distance", ["0", "1"])
def test_jpeg_xl_with_a_custom_tone_curve(run_cjxl, distance):
    srgb_gamma, custom_gamma = (struct.pack(">I", round(gamma * 2**16)) for gamma in (2.4, 1.3))
    profile = build_srgb_profile().replace(srgb_gamma, custom_gamma)
    expected = ImageCms.profileToProfile(
        SAMPLE, io.BytesIO(profile), io.BytesIO(build_srgb_profile())
    )
    data = run_cjxl(encode_image(SAMPLE, icc_profile=profile), "png", "-d", distance)
    assert compute_error(SAMPLE, expected) > 20
    assert_all_outputs_show(data, expected, 3)


def test_200_megapixel_jpeg_is_decoded_at_half_scale_at_most():
    photo = open_photo(encode_image(Image.new("L", (16_320, 12_240), 200), "JPEG"))
    assert (photo.width, photo.height) == (16_320, 12_240)
    assert photo.render_crop(np.eye(3), 100).mean() == pytest.approx(200, abs=3)
    assert photo._image.width <= 16_320 / 2


def encode_hdr_signal(transfer):
    """Return the sample in BT.2020 with white at 203 nits, by the formulas of ITU-R BT.2100."""
    signal = PIXELS / 255
    linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    nits = 203 * linear @ np.transpose(SRGB_TO_BT2020)
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        encoded = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        luminance = (nits @ [0.2627, 0.6780, 0.0593] / 1000)[..., None].clip(min=1e-9)
        scene = nits / 1000 * luminance ** (-0.2 / 1.2)
        logarithmic = 0.17883277 * np.log((12 * scene - 0.28466892).clip(min=1e-9)) + 0.55991073
        encoded = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    return Image.fromarray(np.uint8(encoded * 255 + 0.5))


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
@pytest.mark.parametrize("format", ["HEIF", "AVIF", "PNG", "JXL"])
def test_hdr_photo_is_tone_mapped(format, transfer, run_cjxl):
    open_image(encode_image(SAMPLE))  # Registers the HEIF encoder.
    signal = encode_hdr_signal(transfer)
    if format == "HEIF":
        cicp = {"color_primaries": 9, "transfer_characteristics": transfer}
        data = encode_image(signal, format, quality=95, save_nclx_profile=True, **cicp)
    elif format == "AVIF":
        data = encode_image(signal, format, quality=95)
        offset = data.index(b"colrnclx") + 8
        data = data[:offset] + struct.pack(">HH", 9, transfer) + data[offset + 4 :]
    elif format == "PNG":
        info = PngImagePlugin.PngInfo()
        info.add(b"cICP", bytes([9, transfer, 0, 1]))
        data = encode_image(signal, pnginfo=info)
    else:
        name = f"color_space=RGB_D65_202_Rel_{'PeQ' if transfer == 16 else 'HLG'}"
        data = run_cjxl(encode_image(signal, "PPM"), "ppm", "-x", name)
    assert compute_error(signal, SAMPLE) > 10
    assert compute_error(open_photo(data).render_detection_image(), SAMPLE) < 5
    assert_all_outputs_show(data, SAMPLE, 5)
