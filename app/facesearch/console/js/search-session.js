// The examples and filters of one search. They stay in memory when the user leaves the page.

import { ExamplePhotos } from "./components/example-photos.js";
import { getPageState } from "./page-state.js";

const MAX_SESSIONS = 10;

/**
 * Returns the session of the current history entry. Otherwise returns the collection's latest
 * session, or null if there is none or the route names a face to search for.
 */
export function findSearchSession(context) {
  const { sessions } = getSessionStore(context);
  const session = sessions.find(({ id }) => id === history.state?.searchId);
  return session ?? (context.resourceId ? null : (sessions.at(-1) ?? null));
}

/** Makes `session` the collection's latest one, and binds it to the current history entry. */
export function activateSearchSession(context, session, url) {
  const store = getSessionStore(context);
  const otherSessions = store.sessions.filter((other) => other !== session);
  store.sessions = [...otherSessions, session].slice(-MAX_SESSIONS);
  history.replaceState({ searchId: session.id }, "", url);
}

function getSessionStore(context) {
  return getPageState(context, () => ({ sessions: [] }));
}

export class SearchSession {
  id = Math.random(); // History entries survive a reload, so a counter would repeat their ids.
  photos = new ExamplePhotos();
  filterValues = {};
  #faceExamples = []; // {face_id, thumbnail_url, positive, queryFaces}

  /**
   * The confirmed and rejected stored faces. Each applies only while one of the query faces that
   * it was reviewed against is selected, because another face may be another person.
   */
  get faceExamples() {
    const { selectedFaces } = this.photos;
    return this.#faceExamples.filter(
      ({ queryFaces }) =>
        !queryFaces.length || queryFaces.some((face) => selectedFaces.includes(face)),
    );
  }

  /** All examples, as fields of a search or training request. */
  get formFields() {
    const getFaceIds = (isPositive) =>
      this.faceExamples.filter((face) => face.positive === isPositive).map((face) => face.face_id);
    return {
      ...this.photos.formFields,
      face_ids: getFaceIds(true),
      negative_face_ids: getFaceIds(false),
    };
  }

  get hasPositiveExample() {
    return this.photos.selectedFaces.length > 0 || this.faceExamples.some((face) => face.positive);
  }

  addFaceExample(faceId, thumbnailUrl, positive) {
    const queryFaces = this.photos.selectedFaces;
    this.removeFaceExamples([faceId]);
    this.#faceExamples.push({ face_id: faceId, thumbnail_url: thumbnailUrl, positive, queryFaces });
  }

  removeFaceExamples(faceIds) {
    const removedExamples = this.faceExamples.filter((face) => faceIds.includes(face.face_id));
    this.#faceExamples = this.#faceExamples.filter((face) => !removedExamples.includes(face));
  }
}
