// In-memory state that outlives a page, per collection, until the user signs out.

const statesByKey = new Map();

/** Returns the state of the context's page and collection. `createState()` initializes it. */
export function getPageState(context, createState) {
  const key = `${context.pageName}/${context.collectionKey}`;
  if (!statesByKey.has(key)) statesByKey.set(key, createState());
  return statesByKey.get(key);
}

export function clearPageStates() {
  statesByKey.clear();
}
