"""Keyset pagination: a list's cursor is the id of the last item of the previous page."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Query

Item = TypeVar("Item")

DEFAULT_PAGE_LIMIT = 100
PageLimit = Annotated[int, Query(ge=1, le=1000)]


@dataclass(frozen=True)
class _PageRequest:
    after_id: int
    limit: int

    def fetch_page(
        self, fetch_items: Callable[[int, int], list[Item]], get_id: Callable[[Item], int | None]
    ) -> tuple[list[Item], str | None]:
        """Return a page from `fetch_items(after_id, limit)`, and the next page's cursor or None."""
        items = fetch_items(self.after_id, self.limit + 1)  # The extra one reveals a next page.
        if len(items) <= self.limit:
            return items, None
        return items[: self.limit], str(get_id(items[self.limit - 1]))


async def _parse_page_request(
    cursor: Annotated[str, Query(pattern=r"^[0-9]{0,18}$")] = "",
    limit: PageLimit = DEFAULT_PAGE_LIMIT,
) -> _PageRequest:
    return _PageRequest(int(cursor or 0), limit)


Pagination = Annotated[_PageRequest, Depends(_parse_page_request)]
