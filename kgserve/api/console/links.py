"""The state of the Explore page, which is all in its URL, and the links that change it."""

from urllib.parse import urlencode

from pydantic import BaseModel, Field

from kgserve.api.schemas.requests import IdText

MAX_VISITED_ITEMS = 50


class ExploreQuery(BaseModel):
    user: IdText | None = None
    item: IdText | None = None
    visit: list[IdText] = Field([], max_length=MAX_VISITED_ITEMS)
    before: int | None = Field(None, ge=0, lt=2**63)  # the cursor of the user's older events

    def can_add(self, item_id: str) -> bool:
        return item_id in self.visit or len(self.visit) < MAX_VISITED_ITEMS

    def build_url(
        self,
        *,
        add: str | None = None,
        remove: str | None = None,
        item: str | None = None,
        before: int | None = None,
    ) -> str:
        """Return the URL fragment of the same user and history, with `add` appended and `remove` removed.

        With `item`, the URL opens that item and retains the history.
        """
        visits = [item_id for item_id in self.visit if item_id not in (add, remove)] + ([add] if add else [])
        parameters = {"item": item, "user": self.user, "visit": visits, "before": before}
        return "#explore?" + urlencode({name: value for name, value in parameters.items() if value}, True)
