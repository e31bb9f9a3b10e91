"""The API methods. Each builds an `ApiCall`, which the sync or the async client then sends."""

import uuid
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import wraps
from operator import itemgetter
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload
from urllib.parse import quote

from kgserve_client.calls import ApiCall
from kgserve_client.schemas import (
    Event,
    EventPage,
    EventWriteResult,
    Id,
    Item,
    ItemFields,
    ItemList,
    ItemRow,
    ItemWriteResult,
    ListOptions,
    Placement,
    PlacementOptions,
    Section,
    Stats,
    Token,
    Triple,
)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _SyncSender(Protocol):
    def send_call(self, call: ApiCall[Result]) -> Result: ...


class _AsyncSender(Protocol):
    async def send_call(self, call: ApiCall[Result]) -> Result: ...


class route(Generic[Arguments, Result]):
    """A method descriptor that returns the result on a `Client`, and a coroutine on an `AsyncClient`."""

    def __init__(self, build_call: Callable[Concatenate[Any, Arguments], ApiCall[Result]]) -> None:
        self._build_call = build_call

    @overload
    def __get__(
        self, client: _AsyncSender, owner: type
    ) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...
    @overload
    def __get__(self, client: _SyncSender, owner: type) -> Callable[Arguments, Result]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        @wraps(self._build_call)
        def call_route(client: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
            return client.send_call(self._build_call(client, *args, **kwargs))

        return call_route.__get__(client, owner)


class Routes:
    @route
    def recommend(self, user_id: Id, **options: Unpack[ListOptions]) -> ApiCall[ItemList]:
        """Return personalized recommendations for `user_id`, or popular items if the user is unknown."""
        return ApiCall(
            "GET", f"/users/{_quote_path_segment(user_id)}/recommendations", _drop_none_values(options)
        )

    @route
    def recommend_from(
        self, history: Iterable[Id], *, user_id: Id | None = None, **options: Unpack[ListOptions]
    ) -> ApiCall[ItemList]:
        """Return personalized recommendations for the item ids in `history`, without storing events."""
        return ApiCall(
            "POST",
            "/recommendations",
            body=_drop_none_values(options, history=_to_id_list(history), user_id=user_id),
        )

    @route
    def similar(
        self, item_id: Id, *, user_id: Id | None = None, **options: Unpack[ListOptions]
    ) -> ApiCall[ItemList]:
        """Return items similar to `item_id`, excluding the items in the history of `user_id`."""
        return ApiCall(
            "GET",
            f"/items/{_quote_path_segment(item_id)}/similar",
            _drop_none_values(options, user_id=user_id),
        )

    @route
    def together(
        self, item_ids: Iterable[Id], *, user_id: Id | None = None, **options: Unpack[ListOptions]
    ) -> ApiCall[ItemList]:
        """Return items that are frequently bought together with the basket `item_ids`."""
        body = _drop_none_values(options, item_ids=_to_id_list(item_ids), user_id=user_id)
        return ApiCall("POST", "/baskets/recommendations", body=body)

    @route
    def again(self, user_id: Id, **options: Unpack[ListOptions]) -> ApiCall[ItemList]:
        """Return the items that `user_id` has purchased, in descending order of repurchase score."""
        return ApiCall("GET", f"/users/{_quote_path_segment(user_id)}/again", _drop_none_values(options))

    @route
    def trending(self, *, user_id: Id | None = None, **options: Unpack[ListOptions]) -> ApiCall[ItemList]:
        """Return the items with the most users in the last hours, excluding those that `user_id` has seen."""
        return ApiCall("GET", "/trending", _drop_none_values(options, user_id=user_id))

    @route
    def latest(self, *, user_id: Id | None = None, **options: Unpack[ListOptions]) -> ApiCall[ItemList]:
        """Return the newest items, excluding those that `user_id` has seen."""
        return ApiCall("GET", "/latest", _drop_none_values(options, user_id=user_id))

    @route
    def recommend_page(
        self, sections: Iterable[Section], *, user_id: Id | None = None, history: Iterable[Id] = ()
    ) -> ApiCall[list[ItemList]]:
        """Return one list for each of `sections`, with no product twice."""
        body = {"sections": list(sections), "user_id": user_id, "history": _to_id_list(history)}
        return ApiCall("POST", "/pages", body=body, parse_response=itemgetter("sections"))

    @route
    def rank(self, user_id: Id, item_ids: Iterable[Id], *, explain: bool = False) -> ApiCall[ItemList]:
        """Sort `item_ids` by descending score for `user_id`, with unknown ids last."""
        body = {"item_ids": _to_id_list(item_ids), "explain": explain}
        return ApiCall("POST", f"/users/{_quote_path_segment(user_id)}/rank", body=body)

    @route
    def record(self, **event: Unpack[Event]) -> ApiCall[EventWriteResult]:
        """Store one event. Retries are deduplicated."""
        return ApiCall("POST", "/interactions", body=_ensure_deduplication_key(event))

    @route
    def record_many(self, events: Iterable[Event]) -> ApiCall[EventWriteResult]:
        """Store up to 10,000 events atomically."""
        return ApiCall("POST", "/interactions", body=[_ensure_deduplication_key(event) for event in events])

    @route
    def interactions(self, user_id: Id, *, limit: int = 100, cursor: str | None = None) -> ApiCall[EventPage]:
        """Return one page of the events of `user_id`, newest first."""
        return ApiCall(
            "GET",
            f"/users/{_quote_path_segment(user_id)}/interactions",
            _drop_none_values({}, limit=limit, cursor=cursor),
        )

    @route
    def merge(self, user_id: Id, *, visitor_id: Id) -> ApiCall[int]:
        """Reassign past and future events of `visitor_id` to `user_id`, and return the number moved."""
        path = f"/users/{_quote_path_segment(user_id)}/merge"
        return ApiCall("POST", path, body={"from": visitor_id}, parse_response=itemgetter("moved"))

    @route
    def erase(self, user_id: Id) -> ApiCall[int]:
        """Permanently erase `user_id`, and return the number of deleted events."""
        return ApiCall(
            "DELETE", f"/users/{_quote_path_segment(user_id)}", parse_response=itemgetter("erased")
        )

    @route
    def get_item(self, item_id: Id) -> ApiCall[Item]:
        """Return the stored item, even if it is hidden."""
        return ApiCall("GET", f"/items/{_quote_path_segment(item_id)}")

    @route
    def put_item(self, item_id: Id, **fields: Unpack[ItemFields]) -> ApiCall[Item]:
        """Create an item, or replace all of its fields."""
        return ApiCall("PUT", f"/items/{_quote_path_segment(item_id)}", body=fields)

    @route
    def patch_item(self, item_id: Id, **fields: Unpack[ItemFields]) -> ApiCall[Item]:
        """Update the specified fields, relations and properties. A value of None deletes the entry."""
        return ApiCall("PATCH", f"/items/{_quote_path_segment(item_id)}", body=fields)

    @route
    def delete_item(self, item_id: Id) -> ApiCall[None]:
        """Delete an item. To exclude it from recommendations temporarily, set `hidden` instead."""
        return ApiCall(
            "DELETE",
            f"/items/{_quote_path_segment(item_id)}",
            parse_response=lambda _: None,
            ignore_404_on_retry=True,
        )

    @route
    def put_items(self, items: Iterable[ItemRow]) -> ApiCall[ItemWriteResult]:
        """Create or replace up to 10,000 items atomically."""
        return ApiCall("POST", "/items", body=list(items))

    @route
    def patch_items(self, items: Iterable[ItemRow]) -> ApiCall[ItemWriteResult]:
        """Partially update up to 10,000 items atomically."""
        return ApiCall("PATCH", "/items", body=list(items))

    @route
    def add_triples(self, triples: Iterable[Triple]) -> ApiCall[int]:
        """Add triples to the knowledge graph, and return the number of new triples."""
        return ApiCall("POST", "/triples", body=list(triples), parse_response=itemgetter("added"))

    @route
    def delete_triples(self, triples: Iterable[Triple]) -> ApiCall[int]:
        """Delete triples from the knowledge graph, and return the number deleted."""
        return ApiCall("DELETE", "/triples", body=list(triples), parse_response=itemgetter("deleted"))

    @route
    def put_placement(self, name: str, /, **options: Unpack[PlacementOptions]) -> ApiCall[Placement]:
        """Create or replace a placement."""
        return ApiCall("PUT", f"/placements/{_quote_path_segment(name)}", body=options)

    @route
    def get_placement(self, name: str) -> ApiCall[Placement]:
        """Return a placement as it was stored."""
        return ApiCall("GET", f"/placements/{_quote_path_segment(name)}")

    @route
    def list_placements(self) -> ApiCall[list[Placement]]:
        """Return all placements, by name."""
        return ApiCall("GET", "/placements", parse_response=itemgetter("placements"))

    @route
    def delete_placement(self, name: str) -> ApiCall[None]:
        """Delete a placement."""
        path = f"/placements/{_quote_path_segment(name)}"
        return ApiCall("DELETE", path, parse_response=lambda _: None, ignore_404_on_retry=True)

    @route
    def create_token(self, user_id: Id, *, ttl_seconds: int | None = None) -> ApiCall[Token]:
        """Return a token with which a browser reads the placements of `user_id`."""
        return ApiCall(
            "POST", "/tokens", body=_drop_none_values({}, user_id=user_id, ttl_seconds=ttl_seconds)
        )

    @route
    def stats(self) -> ApiCall[Stats]:
        """Return the exact numbers of users, guests, items, interactions and triples."""
        return ApiCall("GET", "/stats")


def _quote_path_segment(identifier: Id) -> str:
    if identifier is None or identifier == "":
        raise ValueError(f"An id must not be empty or None, got {identifier!r}.")
    # Dots are escaped because URL normalization would remove the path segments "." and "..".
    return quote(str(identifier), safe="").replace(".", "%2E")


def _to_id_list(item_ids: Iterable[Id]) -> list[Id]:
    if isinstance(item_ids, str):
        raise TypeError(f"Expected a list of item ids, such as [{item_ids!r}], got a str.")
    return list(item_ids)


def _drop_none_values(options: Mapping[str, object], **extra_options: object) -> dict[str, object]:
    return {name: value for name, value in {**options, **extra_options}.items() if value is not None}


def _ensure_deduplication_key(event: Event) -> Event:
    """Add a random `event_id` if the server could not otherwise deduplicate a retry of `event`.

    An event with an `order_id` or a `timestamp` is deduplicated by content. An `event_id` would prevent it
    from matching the same event in a later import.
    """
    if all(event.get(name) is None for name in ("event_id", "order_id", "timestamp")):
        return {**event, "event_id": uuid.uuid4().hex}
    return event
