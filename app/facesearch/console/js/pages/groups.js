// Groups page: clusters of unlabelled faces. Naming a group adds its faces to that person.

import { rootApi } from "../api.js";
import { renderBatchLoader } from "../components/batch-loader.js";
import { renderButton, renderChoiceField, renderWithHint } from "../components/controls.js";
import { openFormDialog, openInfoDialog } from "../components/dialogs.js";
import { FaceChecklist } from "../components/face-checklist.js";
import { renderGridCell, renderThumbnail } from "../components/images.js";
import { isJobActive, renderJobCard } from "../components/job-card.js";
import { renderNameInput } from "../components/name-input.js";
import { renderPageHeader } from "../components/page-header.js";
import { renderPlaceholder } from "../components/placeholders.js";
import { showToast } from "../components/toasts.js";
import { VirtualGrid } from "../components/virtual-grid.js";
import { createElement, setChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { Paginator } from "../paginator.js";

const MOSAIC_FACE_COUNT = 4;
const FILTER_OPTIONS = { all: "All groups", known: "Known people", unknown: "Unknown people" };

export async function renderGroupsPage(context) {
  const reloadAndFocus = (index) => grid.reloadItems().then(() => grid.focusCell(index));
  const grid = new VirtualGrid({
    label: "Groups",
    signal: context.signal,
    renderCell: (group, index) =>
      renderGridCell({
        image: renderMosaic(group),
        title: group.name ? `${group.name}?` : "Unnamed",
        subtitle: formatCount(group.size, "face"),
        onClick: () => openGroupDialog(context, group, () => reloadAndFocus(index)),
      }),
    renderEmptyState: () =>
      renderPlaceholder(
        "No groups",
        "Grouping sorts unlabelled faces by person, so that you can name many at once.",
      ),
  });
  grid.element.classList.add("large-cells");
  const applyFilter = (filter) => grid.setPaginator(createGroupPaginator(context.api, filter));
  applyFilter("all");

  const jobSection = createElement("div.page-section");
  const reloadGroups = () => grid.reloadItems();
  const showJob = (job) => setChildren(jobSection, renderJobCard(context, job, reloadGroups));
  const { jobs } = await rootApi.get("/jobs", { collection: context.collection.name });
  const activeJob = jobs.find((job) => job.kind === "grouping" && isJobActive(job));
  if (activeJob) showJob(activeJob);

  const startGrouping = async () => showJob(await context.api.post("/groupings"));
  const header = renderPageHeader(
    "Groups",
    "Unlabelled faces that appear to be one person. Groups of known people come first.",
    context.hasScope("write") && renderButton("Group the faces", startGrouping, "primary"),
  );
  const onchange = (event) => applyFilter(event.target.value);
  const filterField = renderChoiceField("Show", FILTER_OPTIONS, { onchange });
  return [header, jobSection, createElement("div.list-controls", filterField), grid.element];
}

// The API lists known and unknown groups separately, so the filter "all" concatenates two lists.
function createGroupPaginator(api, filter) {
  return new Paginator("groups", async (position, limit) => {
    const { known, cursor } = position ?? { known: filter !== "unknown", cursor: "" };
    const { groups, next_cursor: nextCursor } = await api.get("/groups", { known, cursor, limit });
    if (nextCursor) return { groups, next_cursor: { known, cursor: nextCursor } };
    const hasNextList = known && filter === "all";
    return { groups, next_cursor: hasNextList ? { known: false, cursor: "" } : null };
  });
}

function renderMosaic(group) {
  const faces = group.faces.slice(0, MOSAIC_FACE_COUNT);
  const thumbnails = faces.map((face) => renderThumbnail(face.thumbnail_url));
  return createElement("span.mosaic", thumbnails);
}

function openGroupDialog(context, group, onChange) {
  const sizeText = formatCount(group.size, "face");
  const title = group.name ? `Is this ${group.name}?` : `Group of ${sizeText}`;
  const isReadOnly = !context.hasScope("write");
  const checklist = new FaceChecklist(context, "Faces of the group", { isReadOnly });
  // `group.faces` is a sample; the other faces in `group.face_ids` are fetched on demand.
  checklist.appendFaces(group.faces);
  const sampleIds = new Set(group.faces.map((face) => face.id));
  const remainingIds = group.face_ids.filter((faceId) => !sampleIds.has(faceId));
  const loadMoreButton = renderBatchLoader(context, "faces", remainingIds, (faces) =>
    checklist.appendFaces(faces),
  );
  if (isReadOnly) return openInfoDialog(title, [checklist.element, loadMoreButton]);

  const hint =
    "An existing name adds the faces to that person. Deselect any face of someone else. " +
    "Faces that are not shown yet get the name too, unless you choose Select none.";
  openFormDialog({
    title,
    submitLabel: "Name the group",
    content: [
      renderWithHint(renderNameInput(context, { value: group.name }), hint),
      checklist.element,
      loadMoreButton,
    ],
    async onSubmit({ name }) {
      const excludedIds = group.face_ids.filter((faceId) => !checklist.isChecked(faceId));
      if (excludedIds.length === group.size) throw new Error("Select at least one face.");
      const body = { name, exclude_face_ids: excludedIds };
      try {
        const person = await context.api.post(`/groups/${group.id}/classifier`, body);
        showToast(`${person.name} now has ${formatCount(person.photo_count, "photo")}.`);
        onChange();
      } catch (error) {
        if (error.problem?.code === "group_not_found") onChange();
        throw error;
      }
    },
  });
}
