"""Take a screenshot of a console search, using a temporary server with the sample faces."""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

from facesearch.trial.samples import list_sample_photos
from harness.browser import choose_files, get_grid_cells, launch_chromium, sign_in
from harness.serving import CollectionApi, run_server

_QUERY_PERSON = "s5"
_VIEWPORT = {"width": 1400, "height": 664}
_CONFIRMED_RESULT_COUNT = 2
_PALETTE_SIZE = 256


def take_screenshot() -> bytes:
    photos_by_person = list_sample_photos()
    with tempfile.TemporaryDirectory() as data_directory, run_server(data_directory) as server:
        collection = CollectionApi.create(server.client, "samples")
        for photos in photos_by_person.values():
            collection.add_photos(photos[1:])
        with launch_chromium() as browser:
            page = browser.new_page(
                base_url=server.url, viewport=_VIEWPORT, reduced_motion="reduce"
            )
            sign_in(page, "samples/search")
            choose_files(page, "Choose a photo", photos_by_person[_QUERY_PERSON][0])
            page.get_by_label("Show non-matches").check()
            page.locator(".non-match-badge").first.wait_for()
            get_grid_cells(page).first.locator(".cell-action").focus()
            page.keyboard.type("y" * _CONFIRMED_RESULT_COUNT)
            page.locator(".confirmed").nth(_CONFIRMED_RESULT_COUNT - 1).wait_for()
            page.wait_for_function("() => [...document.images].every((image) => image.complete)")
            return page.screenshot()


def main(output_path: Path) -> None:
    image = Image.open(io.BytesIO(take_screenshot())).convert("RGB")
    image.quantize(_PALETTE_SIZE, Image.Quantize.MAXCOVERAGE, kmeans=1).save(
        output_path, optimize=True
    )
    print(f"{output_path}: {output_path.stat().st_size // 1024} KiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
