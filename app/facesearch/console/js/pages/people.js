// People page: the collection's classifiers, one per person, with search and sorting.

import { renderButton, renderChoiceField, renderInputField } from "../components/controls.js";
import { openExampleDialog } from "../components/example-dialog.js";
import { renderGridCell } from "../components/images.js";
import { MAX_LISTED_EXAMPLES, renderPersonThumbnail } from "../components/merge-dialog.js";
import { renderNameInput } from "../components/name-input.js";
import { renderPageHeader } from "../components/page-header.js";
import { renderPlaceholder } from "../components/placeholders.js";
import { VirtualGrid } from "../components/virtual-grid.js";
import { createElement } from "../dom.js";
import { enrollPerson } from "../enrollment.js";
import { formatCount, formatNumber } from "../format.js";
import { Paginator } from "../paginator.js";

const DEBOUNCE_MS = 200;
const SORT_OPTIONS = {
  name: "Name",
  "-photo_count": "Most photos",
  photo_count: "Fewest photos",
  "-created_at": "Newest",
};

// Module scope, so that the order is kept after a visit to a person's page.
let sortOrder = "name";

export function renderPeoplePage(context) {
  let searchText = "";
  let timeoutId;
  const totalStatus = createElement("p.hint", { role: "status" });
  const grid = new VirtualGrid({
    label: "People",
    signal: context.signal,
    renderCell: (person) => renderPersonCell(context, person),
    renderEmptyState: () => renderEmptyState(searchText),
  });

  let latestQuery;
  const loadPeople = () => {
    const query = (latestQuery = { sort: sortOrder, ...(searchText && { q: searchText }) });
    const fetchPage = async (cursor, limit) => {
      const paging = { limit, cursor: cursor ?? "", max_examples: MAX_LISTED_EXAMPLES };
      const page = await context.api.get("/classifiers", { ...query, ...paging });
      if (query === latestQuery) {
        totalStatus.textContent = formatCount(page.total, "person", "people");
      }
      return page;
    };
    grid.setPaginator(new Paginator("classifiers", fetchPage));
  };
  const oninput = (event) => {
    searchText = event.target.value.trim();
    clearTimeout(timeoutId);
    timeoutId = setTimeout(loadPeople, DEBOUNCE_MS);
  };
  const onchange = (event) => {
    sortOrder = event.target.value;
    loadPeople();
  };
  loadPeople();

  const header = renderPageHeader(
    "People",
    "Open a person to see their photos and review suggestions.",
    context.hasScope("write") &&
      renderButton("New person", () => openNewPersonDialog(context), "primary"),
  );
  const controls = createElement(
    "div.list-controls",
    renderInputField("Search people", { type: "search", maxlength: 500, oninput }),
    renderChoiceField("Sort by", SORT_OPTIONS, { value: sortOrder, onchange }),
    totalStatus,
  );
  return [header, controls, grid.element];
}

function renderPersonCell(context, person) {
  return renderGridCell({
    image: renderPersonThumbnail(person),
    title: person.name,
    subtitle: formatCount(person.photo_count, "photo"),
    href: context.buildUrl("people", person.id),
    overlays:
      person.suggestion_count > 0 &&
      createElement("span.suggestion-badge", `${formatNumber(person.suggestion_count)} suggested`),
  });
}

function renderEmptyState(searchText) {
  return searchText
    ? renderPlaceholder("No people found", `No name contains “${searchText}”.`)
    : renderPlaceholder("No people yet", "Add a person from photos, label a face or name a group.");
}

function openNewPersonDialog(context) {
  openExampleDialog({
    title: "New person",
    extraFields: [
      renderNameInput(context),
      createElement("p.hint", "An existing name adds the photos to that person."),
    ],
    async onSubmit(formData) {
      const person = await enrollPerson(context, formData);
      context.navigateTo("people", person.id);
    },
  });
}
