"""Runs ExifTool, the independent writer and reader of metadata in tests."""

import json
import os
import shutil
import subprocess

import pytest
from PIL import Image

# For each EXIF orientation, the operation that turns an upright image into the stored one.
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def run_exiftool(*arguments):
    if not shutil.which("exiftool") and not os.environ.get("CI"):
        pytest.skip("needs ExifTool")
    command = ["exiftool", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def write_tags(tags_by_path):
    """Write each list of `TAG=VALUE` in one process. A missing .xmp file is created."""
    commands = [
        ["-execute", "-overwrite_original", "-n", "-m", *(f"-{tag}" for tag in tags), path]
        for path, tags in tags_by_path.items()
    ]
    run_exiftool(*[argument for command in commands for argument in command][1:])


def read_tags(*paths):
    return json.loads(run_exiftool("-json", "-struct", "-n", *paths))


def to_stored_image(upright_image, orientation):
    operation = _TRANSPOSE_BY_ORIENTATION.get(orientation)
    return upright_image.copy() if operation is None else upright_image.transpose(operation)


def to_stored_area(rectangle, upright_size, orientation):
    """Convert an upright (left, top, right, bottom) to a normalized left, top, width, height."""
    mask = Image.new("L", upright_size)
    mask.paste(255, rectangle)
    mask = to_stored_image(mask, orientation)
    (left, top, right, bottom), (width, height) = mask.getbbox(), mask.size
    return left / width, top / height, (right - left) / width, (bottom - top) / height


def format_mwg_regions(area_by_name, size, region_type="Face"):
    regions = ",".join(
        f"{{Name={name},Type={region_type},Area={{X={left + width / 2},Y={top + height / 2},"
        f"W={width},H={height},Unit=normalized}}}}"
        for name, (left, top, width, height) in area_by_name.items()
    )
    dimensions = f"{{W={size[0]},H={size[1]},Unit=pixel}}"
    return f"XMP-mwg-rs:RegionInfo={{AppliedToDimensions={dimensions},RegionList=[{regions}]}}"


def format_microsoft_regions(area_by_name):
    regions = ",".join(
        f"{{PersonDisplayName={name},Rectangle={'|, '.join(map(str, area))}}}"
        for name, area in area_by_name.items()
    )
    return f"XMP-MP:RegionInfoMP={{Regions=[{regions}]}}"
