// Photos page: uploads photos to the collection, and lists, filters and sorts them.

import { renderGridCell, renderThumbnail } from "../components/images.js";
import { renderPageHeader } from "../components/page-header.js";
import { PhotoFilterForm } from "../components/photo-filter-form.js";
import { openPhotoViewer } from "../components/photo-viewer.js";
import { renderPlaceholder } from "../components/placeholders.js";
import { showErrorToast } from "../components/toasts.js";
import { renderUploadSection } from "../components/upload-section.js";
import { VirtualGrid } from "../components/virtual-grid.js";
import { createElement } from "../dom.js";
import { formatCount } from "../format.js";
import { getPageState } from "../page-state.js";
import { Paginator } from "../paginator.js";

export async function renderPhotosPage(context) {
  if (!context.collection.pack) {
    return renderPlaceholder(
      "No photos here",
      "This collection holds vectors, which are added through the API.",
    );
  }
  const state = getPageState(context, () => ({ filterValues: {} }));
  const filterForm = new PhotoFilterForm(context, state.filterValues, () => loadPhotos());
  const countLabel = createElement("p.hint.photo-count", { role: "status" });
  const hasFilter = () => Object.keys(filterForm.filterQuery).length > 0;
  const selectFace = (image) =>
    findFaceOfPerson(image, state.filterValues.person) ?? image.faces[0];
  const openViewer = (index) =>
    openPhotoViewer(context, grid, index, {
      getTarget: (image) => ({ imageId: image.id, faceId: selectFace(image)?.id }),
      onChange: () => grid.reloadItems(),
    });
  const grid = new VirtualGrid({
    label: "Photos",
    signal: context.signal,
    renderCell: (image, index) =>
      renderPhotoCell(image, selectFace(image), () => openViewer(index)),
    renderEmptyState: () =>
      hasFilter()
        ? renderPlaceholder("No photos found", "No photo passes all of these filters.")
        : renderPlaceholder(
            "No photos yet",
            "Every face in a photo can be found as soon as it is added.",
          ),
    onItemsChange: () => {
      const total = grid.paginator?.firstPage.total;
      countLabel.textContent = total
        ? formatCount(total, "photo") + (hasFilter() ? " found" : "")
        : "";
    },
  });
  const loadPhotos = () => {
    const { values, filterQuery, validationMessage } = filterForm;
    state.filterValues = values;
    if (validationMessage)
      return grid.showPlaceholder(renderPlaceholder("Check the filters", validationMessage));
    grid.setPaginator(
      Paginator.fromResource(context.api, "images", { ...filterQuery, sort: values.sort }),
    );
  };
  // Jobs are listed before photos, so an import cannot end unnoticed between the two requests.
  const uploadSection = await renderUploadSection(context, () => {
    grid.reloadItems();
    context.reloadCollection().catch(showErrorToast);
  });
  loadPhotos();
  return [
    renderPageHeader("Photos", "Open a photo to see all its faces and edit its details."),
    uploadSection,
    filterForm.element,
    countLabel,
    grid.element,
  ];
}

function findFaceOfPerson({ faces }, personName) {
  const isPerson = (name) => name?.toLowerCase() === personName.toLowerCase();
  return faces.find((face) => isPerson(face.label ?? face.suggestion?.name));
}

function renderPhotoCell({ faces, filename, preview_url: previewUrl }, face, onClick) {
  const name = face?.label ?? face?.suggestion?.name;
  // The question mark is separate from the name, which may be truncated.
  const marks = name ? [!face.label && "?", faces.length > 1 && `+${faces.length - 1}`] : [];
  return renderGridCell({
    image: renderThumbnail(face ? face.thumbnail_url : previewUrl),
    title: name ?? (face ? formatCount(faces.length, "face") : "No face"),
    annotation: marks.filter(Boolean).join(" ") || null,
    subtitle: filename,
    onClick,
  });
}
