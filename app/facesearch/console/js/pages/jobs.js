// Jobs page: the collection's jobs, newest first.

import { rootApi } from "../api.js";
import { renderButton } from "../components/controls.js";
import { renderJobCard } from "../components/job-card.js";
import { renderPageHeader } from "../components/page-header.js";
import { renderPlaceholder } from "../components/placeholders.js";
import { showErrorToast } from "../components/toasts.js";
import { createElement } from "../dom.js";
import { Paginator } from "../paginator.js";

export async function renderJobsPage(context) {
  const paginator = Paginator.fromResource(rootApi, "jobs", {
    collection: context.collection.name,
  });
  const list = createElement("div.stack");
  const onJobFinish = () => context.reloadCollection().catch(showErrorToast);
  const loadMoreJobs = async () => {
    const newJobs = (await paginator.loadNextPage()).slice(list.childElementCount);
    list.append(...newJobs.map((job) => renderJobCard(context, job, onJobFinish)));
    loadMoreButton.hidden = paginator.isComplete;
  };
  const loadMoreButton = renderButton("Show older jobs", loadMoreJobs);
  await loadMoreJobs();
  return [
    renderPageHeader("Jobs", "Long work runs on the server, and goes on when you close this page."),
    paginator.items.length
      ? createElement("div.stack.narrow", list, loadMoreButton)
      : renderPlaceholder(
          "No jobs yet",
          "Imports of archives, groupings and new indexes will be listed here.",
        ),
  ];
}
