// Rewords API errors for console users, who do not see request fields or row ids.

const LOW_QUALITY_REASONS = {
  too_small: "too small",
  too_dark: "too dark",
  blurred: "too blurred",
};
const DELETION_HINT = "It may have been deleted.";
const MESSAGES_BY_CODE = {
  classifier_exists: "Another person already has that name. Choose another name, or merge the two.",
  classifier_has_no_examples: "This person has no example left. Add a photo of them.",
  classifier_not_found: "This person no longer exists. They may have been merged or deleted.",
  example_not_found: `This example no longer exists. ${DELETION_HINT}`,
  face_not_found: `This face no longer exists. ${DELETION_HINT}`,
  image_not_found: `This photo no longer exists. ${DELETION_HINT}`,
  group_not_found: "This group no longer exists. It may have been named or regrouped.",
  no_examples: "There is no face to use. Add a photo, or select at least one face.",
  contradictory_examples: "A face is both confirmed and rejected. Remove one of the two.",
  ambiguous_face: "A photo shows several people. Pick one of its faces.",
};

/** Returns the text to display for an RFC 9457 `problem`. */
export function formatProblem(problem) {
  if (problem.code === "low_quality_face") return formatLowQualityProblem(problem);
  return MESSAGES_BY_CODE[problem.code] ?? replaceApiTerms(problem.detail);
}

function formatLowQualityProblem({ filename, reason }) {
  const subject = filename ? `The face in ${filename}` : "This face";
  const cause = LOW_QUALITY_REASONS[reason] ?? "too unclear";
  return `${subject} is ${cause} to be recognized. Add a larger, sharper, well-lit photo.`;
}

function replaceApiTerms(detail) {
  return detail
    .replace(/`([a-z_]+)`/g, (_, fieldName) => `“${fieldName.replaceAll("_", " ")}”`)
    .replace(/\b([Cc])lassifier \d+/g, (_, initial) =>
      initial === "C" ? "This person" : "this person",
    );
}
