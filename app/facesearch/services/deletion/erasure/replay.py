"""Repeats the erasures that a restored backup predates, each as a job."""

from facesearch.errors import ConflictError, UnavailableError
from facesearch.services.deletion.erasure.resolution import ErasureRequest
from facesearch.services.deletion.erasure.service import ErasureService
from facesearch.services.jobs.context import JobContext
from facesearch.services.people.training import ExampleInput
from facesearch.store.db.database import Connection, Database
from facesearch.store.journal import ErasureRecord, Journal
from facesearch.store.repositories import jobs
from facesearch.store.repositories.jobs import JobKind
from facesearch.store.repositories.keys import ApiKey
from facesearch.store.repositories.row_identities import list_existing_ids

RESTORE_ACTOR = ApiKey(None, "facesearch restore", "admin")  # named in the audit log


def insert_erasure_jobs(connection: Connection, journal: Journal) -> list[int]:
    """Queue each erasure in `journal` whose rows this database has, and return the job ids."""
    return [
        jobs.insert_job(
            connection, record.collection_id, JobKind.ERASURE, record.model_dump(mode="json"), ()
        )
        for record in journal.iter_erasures()
        if any(_list_remaining_ids(connection, record))
    ]


class ErasureReplayService:
    def __init__(self, database: Database, erasures: ErasureService) -> None:
        self._database = database
        self._erasures = erasures

    def run_erasure(self, context: JobContext) -> None:
        record = ErasureRecord.model_validate(context.job.arguments)
        with self._database.connect() as connection:
            face_ids, classifier_ids = _list_remaining_ids(connection, record)
        if face_ids or classifier_ids:
            try:
                self._erase_faces(context.job.collection, record, face_ids, classifier_ids)
            except ConflictError as error:
                if error.code not in ("stale_plan", "import_running"):
                    raise
                raise UnavailableError(error.code, error.detail) from error  # Requeues the job.
        with self._database.begin_write() as connection:
            context.finish_job(connection, {})

    def _erase_faces(
        self, name: str, record: ErasureRecord, face_ids: list[int], classifier_ids: list[int]
    ) -> None:
        """Erase exactly `face_ids`, since the original review may have spared a look-alike."""
        person = ExampleInput(face_ids=face_ids)
        request = ErasureRequest(True, person, classifier_id=min(classifier_ids, default=None))
        preview = self._erasures.erase_person(name, RESTORE_ACTOR, request)
        request = ErasureRequest(
            dry_run=False,
            example_input=ExampleInput(),
            plan_id=preview.plan_id,
            exclude_face_ids=sorted(set(preview.deletion.face_ids).difference(face_ids)),
            shared_photos="redact" if record.keeps_shared_photos else "delete",
            block_uploads=record.block_uploads,
        )
        self._erasures.erase_person(name, RESTORE_ACTOR, request)


def _list_remaining_ids(
    connection: Connection, record: ErasureRecord
) -> tuple[list[int], list[int]]:
    """Return the ids of the faces and of the classifiers of `record` that still exist."""
    return (
        list_existing_ids(connection, "faces", record.faces),
        list_existing_ids(connection, "classifiers", record.classifiers),
    )
