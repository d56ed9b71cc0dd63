// Pairs photos with their XMP and Google Takeout sidecars, by the rules of formats/sidecars.py.

const TAKEOUT_INFIX = ".supplemental-metadata";
const TAKEOUT_MAX_STEM_LENGTH = 46;
const TAKEOUT_PHOTO_NAME_PATTERN =
  /^(.*?)(?:-(?:edited|bearbeitet|modifié|editado|modificato|bewerkt|edytowane|編集済み))?(\(\d+\))?(\.[^.]*)$/s;

export function isSidecar(file) {
  return /\.(xmp|json)$/i.test(file.name);
}

/** Returns a function that maps a photo to its files among `sidecars`, most specific first. */
export function createSidecarMatcher(sidecars) {
  const sidecarsByPath = Map.groupBy(sidecars, (file) => splitPath(file.name).join(""));
  return (photo) => {
    const [directory, name] = splitPath(photo.name);
    const findByName = (sidecarName) => sidecarsByPath.get(directory + sidecarName);
    const hasSameCase = (file) => photo.name.startsWith(removeExtension(file.name));
    const candidateLists = [
      findByName(`${name}.xmp`),
      findByName(`${removeExtension(name)}.xmp`),
      listTakeoutNames(name).map(findByName).find(Boolean),
    ];
    return candidateLists.filter(Boolean).map((files) => files.find(hasSameCase) ?? files[0]);
  };
}

// Returns the directory with its trailing slash, and the normalized, lower-case file name.
function splitPath(path) {
  const nameIndex = path.lastIndexOf("/") + 1;
  return [path.slice(0, nameIndex), path.slice(nameIndex).normalize().toLowerCase()];
}

function removeExtension(name) {
  return name.slice(0, Math.max(0, name.lastIndexOf(".")));
}

function listTakeoutNames(name) {
  const truncateStem = (stem) => [...stem].slice(0, TAKEOUT_MAX_STEM_LENGTH).join("");
  const stems = [name, truncateStem(name + TAKEOUT_INFIX)];
  const [, stem, number = "", extension] = name.match(TAKEOUT_PHOTO_NAME_PATTERN) ?? [];
  if (extension) {
    const fullStem = stem + extension + TAKEOUT_INFIX;
    const originalStems = [fullStem, truncateStem(fullStem), stem + extension, stem];
    stems.push(...originalStems.map((originalStem) => originalStem + number));
  }
  return stems.map((sidecarStem) => `${sidecarStem}.json`);
}
