"""The client's photo listing, suggestions and bulk delete, against a real server."""

from datetime import date

from facesearch import Client
from harness.serving import ADMIN_KEY, run_server, wait_until


def test_review_suggestions_then_list_and_delete_photos(tmp_path, photos_by_person):
    with run_server(tmp_path) as server, Client(server.url, ADMIN_KEY) as client:
        album, photos = client.create_collection("album"), photos_by_person[4]
        album.images.add(photos[:3], label="Zoë")
        (image,) = album.images.add(photos[3], taken_at="2024-05-31", external_id="Été")
        (person,) = album.classifiers.all()
        (face,) = wait_until(lambda: list(album.faces.all(suggested=person.id)))
        assert (face.image_id, face.suggestion.name) == (image.id, "Zoë")
        assert album.images.count(person="zoë", person_status="confirmed") == 3
        assert [item.id for item in album.images.all(person=["Zoë"], sort="-id")] == [4, 3, 2, 1]

        day_filter = {"taken_at": date(2024, 5, 31)}
        assert album.images.delete_matching(day_filter, dry_run=True).image_ids == [image.id]
        assert album.images.count(filter=day_filter, q="ÉTÉ") == 1
        assert album.images.delete_matching(day_filter, dry_run=False).image_count == 1
        assert album.images.count() == 3
