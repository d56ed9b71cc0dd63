"""The last stage of `facesearch ingest --sync`: applies a tree's moves and removals."""

from facesearch.cli.changes import find_missing_files
from facesearch.cli.summary import IngestSummary
from facesearch.cli.terminal import print_list, require_confirmation
from facesearch.cli.tree import Tree, to_filename
from facesearch.client.sources import PhotoSource

# A deletion needs confirmation from any of these (photo count, share of the tree's photos) upward.
_CONFIRMATION_THRESHOLDS = ((2, 1.0), (3, 0.5), (10, 0.1), (500, 0.0))


def sync_tree(
    source: PhotoSource,
    tree: Tree,
    previous_photo_count: int,
    is_confirmed: bool,
    summary: IngestSummary,
) -> None:
    """Rename the photos whose file moved, and delete those that have no file left in `tree`."""
    records = {record.key: record for record in source.list_files()}
    paths_by_image: dict[int, list[str]] = {
        record.image_id: [] for record in find_missing_files(tree, records) if record.image_id
    }
    if not paths_by_image:
        return
    for path, file in tree.files.items():
        if (record := records.get(file.key)) and record.image_id in paths_by_image:
            paths_by_image[record.image_id].append(to_filename(path))
    for record in records.values():
        if record.image_id in paths_by_image and tree.is_unscanned(record.key):
            del paths_by_image[record.image_id]

    plan = source.sync_images(paths_by_image, dry_run=True)
    # An excluded directory that is absent, such as an unmounted share, was not seen by the scan.
    deletions = {
        image_id: filename
        for image_id, filename in plan.deleted.items()
        if not tree.is_excluded(filename)
    }
    surviving_ids = paths_by_image.keys() - plan.deleted.keys()
    result = source.sync_images({key: paths_by_image[key] for key in surviving_ids}, dry_run=False)
    summary.moved_count, summary.kept_filenames = len(result.moved), list(result.kept.values())

    if needs_confirmation(len(deletions), previous_photo_count) and not is_confirmed:
        print_list("No longer in the directory", deletions.values(), err=True)
        require_confirmation(
            f"Permanently delete {len(deletions):,} of the {previous_photo_count:,} photos from "
            f"{tree.root}, with their faces and labels?",
            "No photo was deleted. Check that the whole directory is mounted.",
        )
    result = source.sync_images(dict.fromkeys(deletions, ()), dry_run=False)
    summary.deleted_filenames = list(result.deleted.values())


def needs_confirmation(deletion_count: int, photo_count: int) -> bool:
    return any(
        deletion_count >= max(min_count, min_share * photo_count)
        for min_count, min_share in _CONFIRMATION_THRESHOLDS
    )
