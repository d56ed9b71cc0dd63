"""Detection and encoding across file formats, orientations and sizes, with both detectors."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from facesearch.trial.samples import list_sample_photos
from facesearch.vision.main_face import select_main_face
from facesearch.vision.photo import open_photo
from tests.vision.factories import (
    ORL_FACE_WIDTH,
    compose_scene,
    encode_image,
    load_sample,
    scale_image,
)

# Holds ORL's s2, then a rotated s1 as the primary image. Credit: Olivetti Research Laboratory.
HEIC = Path(__file__).with_name("second_is_primary_and_turned.heic")
TRANSPOSE_BY_EXIF_TAG = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def convert_bit_depth(image, bits):
    return Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) << (bits - 8))


def encode_with_second_frame(image, format):
    return encode_image(image, format, save_all=True, append_images=[load_sample("s2")])


def add_transparent_face(image):
    """Return `image` beside a second face that is fully transparent."""
    composite = compose_scene((200, 112), (image, (0, 0)), (load_sample("s2"), (100, 0)))
    alpha = Image.new("L", composite.size)
    alpha.paste(255, (0, 0, *image.size))
    composite.putalpha(alpha)
    return composite


def crop_to_face(image):
    return image.crop((8, 22, 84, 108))


VARIANTS = {
    "progressive JPEG": lambda image: encode_image(image, "JPEG", progressive=True),
    "CMYK JPEG": lambda image: encode_image(image.convert("CMYK"), "JPEG"),
    "multi-picture JPEG": lambda image: encode_with_second_frame(image, "MPO"),
    "PNG with alpha": lambda image: encode_image(add_transparent_face(image)),
    "grey PNG with alpha": lambda image: encode_image(image.convert("LA")),
    "palette PNG": lambda image: encode_image(image.quantize(64)),
    "16-bit PNG": lambda image: encode_image(convert_bit_depth(image, 16)),
    "12 bits in a 16-bit TIFF": lambda image: encode_image(convert_bit_depth(image, 12), "TIFF"),
    "float TIFF": lambda image: encode_image(
        image.convert("F").point(lambda value: value / 255), "TIFF"
    ),
    "Lab TIFF": lambda image: encode_image(image.convert("LAB"), "TIFF"),
    "16-bit PGM": lambda image: encode_image(convert_bit_depth(image, 16), "PPM"),
    "PGM": lambda image: encode_image(image.convert("L"), "PPM"),
    "WebP": lambda image: encode_image(image, "WEBP"),
    "HEIC": lambda image: HEIC.read_bytes(),
    "AVIF": lambda image: encode_image(image, "AVIF", max_threads=1),
    "TIFF": lambda image: encode_image(image, "TIFF", compression="tiff_lzw"),
    "JPEG 2000": lambda image: encode_image(image, "JPEG2000"),
    "BMP": lambda image: encode_image(image, "BMP"),
    "animated GIF": lambda image: encode_with_second_frame(image, "GIF"),
    "animated WebP": lambda image: encode_with_second_frame(image, "WEBP"),
    "scan rotated left": lambda image: encode_image(image.rotate(90, expand=True)),
    "scan upside down": lambda image: encode_image(image.rotate(180)),
    "scan rotated right": lambda image: encode_image(image.rotate(270, expand=True)),
    "tilted": lambda image: encode_image(
        compose_scene((200, 200), (image, (54, 44))).rotate(25, Image.Resampling.BICUBIC)
    ),
    "fills 60 px": lambda image: encode_image(ImageOps.contain(crop_to_face(image), (60, 60))),
    "fills 3,000 px": lambda image: encode_image(
        ImageOps.contain(crop_to_face(image), (3000, 3000)), "JPEG"
    ),
}


def encode_main_face(pack, data):
    photo = open_photo(data)
    face = select_main_face(pack.detect_faces(photo), photo)
    assert face is not None
    return pack.encode_faces(photo, [face])[0]


@pytest.fixture(scope="module")
def gallery(pack):
    return {
        name: encode_main_face(pack, encode_image(load_sample(name)))
        for name in list_sample_photos()
    }


def identify_person(pack, gallery, features):
    name = max(gallery, key=lambda name: gallery[name] @ features)
    return name if gallery[name] @ features > (1 + pack.match_threshold) / 2 else None


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variant_is_identified_as_same_person(pack, gallery, variant):
    features = encode_main_face(pack, VARIANTS[variant](load_sample()))
    assert identify_person(pack, gallery, features) == "s1"


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("tag", TRANSPOSE_BY_EXIF_TAG)
def test_exif_orientation_gives_upright_box_and_crop(mtcnn_pack, format, tag):
    upright = compose_scene((200, 140), (load_sample(), (16, 4)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    photo = open_photo(
        encode_image(upright.transpose(TRANSPOSE_BY_EXIF_TAG[tag]), format, exif=exif)
    )
    reference = open_photo(encode_image(upright))
    (face,), (expected,) = mtcnn_pack.detect_faces(photo), mtcnn_pack.detect_faces(reference)
    template = expected.landmarks - (16, 4)
    crops = [source.align_face(expected, template, 90).astype(int) for source in (photo, reference)]
    assert (photo.width, photo.height) == (200, 140)
    assert face.box.centre == pytest.approx(expected.box.centre, abs=5)
    assert np.abs(crops[0] - crops[1]).mean() < 4


@pytest.mark.parametrize(
    ("size", "corner", "degrees"),
    [
        ((4000, 3000), (3100, 1990), 0),
        ((12000, 1500), (11800, 700), 0),
        ((3000, 3000), (90, 90), 90),
    ],
    ids=["12 MP", "panorama", "sideways 9 MP"],
)
def test_100_px_face_is_detected_in_large_photo(pack, gallery, size, corner, degrees):
    portrait = scale_image(load_sample(), 100 / ORL_FACE_WIDTH).rotate(degrees, expand=True)
    photo = open_photo(encode_image(compose_scene(size, (portrait, corner)), "JPEG"))
    (face,) = pack.detect_faces(photo)
    expected_centre = np.add(corner, np.divide(portrait.size, 2))
    assert face.box.centre == pytest.approx(expected_centre, abs=20)
    assert identify_person(pack, gallery, pack.encode_faces(photo, [face])[0]) == "s1"


def test_all_200_faces_in_grid_are_detected_and_identified(pack, gallery):
    names = list(gallery) * 5
    placements = [
        (load_sample(name), (index % 20 * 100, index // 20 * 120))
        for index, name in enumerate(names)
    ]
    photo = open_photo(encode_image(compose_scene((2000, 1200), *placements), "JPEG", quality=90))
    faces = pack.detect_faces(photo)
    cells = [int(face.box.centre[1] // 120 * 20 + face.box.centre[0] // 100) for face in faces]
    identified = [
        identify_person(pack, gallery, features) for features in pack.encode_faces(photo, faces)
    ]
    assert sorted(cells) == list(range(200))
    assert identified == [names[cell] for cell in cells]


@pytest.mark.parametrize("degrees", [0, 90, 180])
def test_thumbnail_is_upright_and_identifiable(pack, gallery, degrees):
    photo = open_photo(encode_image(load_sample().rotate(degrees, expand=True)))
    thumbnail = open_photo(photo.render_thumbnail(pack.detect_faces(photo)[0], 256))
    (face,) = pack.detect_faces(thumbnail)
    left_eye, right_eye, _, left_lip, _ = face.landmarks
    assert right_eye[0] - left_eye[0] > 30
    assert left_lip[1] - left_eye[1] > 30
    assert identify_person(pack, gallery, pack.encode_faces(thumbnail, [face])[0]) == "s1"


@pytest.mark.parametrize(
    "size", [(1, 1), (9, 9), (300, 200), (100_000, 1), (1, 100_000), (40_000, 40)]
)
def test_noise_of_any_size_has_no_faces(pack, size):
    noise = np.random.default_rng(0).integers(256, size=size[::-1], dtype=np.uint8)
    photo = open_photo(encode_image(Image.fromarray(noise), "BMP"))
    assert pack.detect_faces(photo) == []
    assert pack.encode_faces(photo, []).shape == (0, 128)


def test_features_are_unit_float32_and_identical_across_threads(pack):
    files = [path.read_bytes() for path in list_sample_photos()["s3"]]
    sequential = np.array([encode_main_face(pack, data) for data in files])
    with ThreadPoolExecutor(4) as pool:
        concurrent = np.array(list(pool.map(lambda data: encode_main_face(pack, data), files)))
    assert sequential.dtype == np.float32
    assert np.linalg.norm(sequential, axis=1) == pytest.approx(1, abs=1e-5)
    assert np.array_equal(sequential, concurrent)


def test_dogs_are_not_detected(pack, shared):
    assert pack.detect_faces(open_photo((shared / "data/groups/dogs.jpg").read_bytes())) == []


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_all_faces_in_group_are_detected_at_any_rotation(pack, shared, degrees):
    group = Image.open(shared / "data/groups/2008_004176.jpg").rotate(degrees, expand=True)
    assert len(pack.detect_faces(open_photo(encode_image(group, "BMP")))) == 7
