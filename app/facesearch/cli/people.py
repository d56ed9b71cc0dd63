"""`facesearch people`."""

import difflib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from facesearch.cli.options import AsJson, Boxes, CollectionName, IsConfirmed, Url, attach_boxes
from facesearch.cli.terminal import print_escaped, print_json, print_table, require_confirmation
from facesearch.errors import ConflictError, InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from facesearch.api import replies
    from facesearch.client import Collection
    from facesearch.client.forms import ErasureOptions

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The person's name, in any case.")]


def build_command_group() -> typer.Typer:
    group = typer.Typer(help="List, rename, merge and erase people.", no_args_is_help=True)
    group.command("list")(list_people)
    group.command("rename")(rename_person)
    group.command("merge")(merge_people)
    group.command("erase")(erase_person)
    return group


def list_people(collection: CollectionName, as_json: AsJson = False, url: Url = None) -> None:
    """List the people by name, with the number of photos that are confirmed to show them."""
    from facesearch.client import Client

    with Client(url) as client:
        people = list(client.collection(collection).classifiers.all(sort="name", max_examples=0))
    if as_json:
        print_json({"classifiers": people})
    else:
        rows = [(person.id, f"{person.photo_count:,}", person.name) for person in people]
        print_table(("id", "photos", "name"), rows)


def rename_person(
    name: _Name,
    new_name: Annotated[str, typer.Argument(metavar="NEW_NAME")],
    collection: CollectionName,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Rename a person, also in the labels of their faces."""
    from facesearch.client import Client

    with Client(url) as client:
        target = client.collection(collection)
        person = require_person(target, name)
        try:
            renamed = target.classifiers.rename(person.id, new_name)
        except ConflictError as error:
            if error.code != "classifier_exists":
                raise
            detail = f"A person named {new_name!r} exists. To combine the two, use `people merge`."
            raise ConflictError(error.code, detail) from error
    if as_json:
        print_json(renamed)
    else:
        print_escaped(f"Renamed {person.name} to {renamed.name}.")


def merge_people(
    name: _Name,
    target_name: Annotated[str, typer.Argument(metavar="INTO", help="The person who remains.")],
    collection: CollectionName,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Merge the person NAME into the person INTO, who receives their faces and examples."""
    from facesearch.client import Client

    with Client(url) as client:
        target = client.collection(collection)
        person, remaining_person = require_person(target, name), require_person(target, target_name)
        if person.id == remaining_person.id:
            detail = f"NAME and INTO are the same person, {person.name!r}."
            raise InvalidInputError("invalid_request", detail)
        merged = target.classifiers.merge(remaining_person.id, person.id)
    if as_json:
        print_json(merged)
    else:
        print_escaped(f"Merged {person.name} into {merged.name} (photos: {merged.photo_count:,}).")


def erase_person(
    collection: CollectionName,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The person's name.")] = None,
    photos: Annotated[
        list[Path] | None,
        typer.Option("--photo", metavar="FILE", help="A photo of the person; repeatable."),
    ] = None,
    boxes: Boxes = None,
    shared_photos: Annotated[
        Literal["redact", "delete"], typer.Option(help="For the files that also show others.")
    ] = "redact",
    block_uploads: Annotated[
        bool, typer.Option("--block-uploads", help="Also redact the person from later uploads.")
    ] = False,
    include_face_ids: Annotated[
        list[int] | None,
        typer.Option("--include-face", metavar="ID", help="Also erase this face; repeatable."),
    ] = None,
    exclude_face_ids: Annotated[
        list[int] | None,
        typer.Option("--exclude-face", metavar="ID", help="Keep this face; repeatable."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    is_confirmed: IsConfirmed = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Show the plan for permanently erasing a person from one collection, and ask to execute it."""
    from facesearch.cli.erasure_plan import format_totals, print_plan
    from facesearch.client import Client

    if name is None and not photos:
        raise InvalidInputError("no_examples", "Pass the person's NAME, or at least one --photo.")
    options: ErasureOptions = {}
    if include_face_ids:
        options["include_face_ids"] = include_face_ids
    if exclude_face_ids:
        options["exclude_face_ids"] = exclude_face_ids
    with Client(url) as client:
        target = client.collection(collection)
        result = target.erase(
            attach_boxes(photos or [], boxes),
            dry_run=True,
            classifier_id=None if name is None else require_person(target, name).id,
            shared_photos=shared_photos,
            block_uploads=block_uploads,
        )
        options["plan_id"] = result.plan_id
        if include_face_ids or exclude_face_ids:
            result = target.erase(dry_run=True, **options)
        if not (as_json and (dry_run or is_confirmed)):
            print_plan(target, result, err=as_json)
        if not dry_run:
            if not is_confirmed:
                require_confirmation("Permanently erase all of this?", "Nothing was erased.")
            result = target.erase(**options)
    if as_json:
        print_json(result)
    elif not dry_run:
        print_escaped(f"Erased. {format_totals(result)}")


def require_person(collection: "Collection", name: str) -> "replies.Classifier":
    """Return the person called `name`, or raise NotFoundError with the most similar names."""
    if name.strip() and (person := collection.classifiers.find(name, max_examples=0)):
        return person
    names = [person.name for person in collection.classifiers.all(max_examples=0)]
    similar_names = " or ".join(map(repr, difflib.get_close_matches(name, names)))
    advice = f"Did you mean {similar_names}?" if similar_names else "See `facesearch people list`."
    detail = f"The collection {collection.name!r} has no person named {name!r}. {advice}"
    raise NotFoundError("classifier_not_found", detail)
