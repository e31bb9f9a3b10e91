"""Infer the role of each column from its name."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from kgserve.store.errors import UserError
from kgserve.trainer.importing.mapping import TableKind, Treatment

# role -> its usual names, in ranks. A name of an earlier rank wins, and two of one rank are ambiguous.
Roles = Mapping[str, Sequence[str]]
ColumnFlags = Mapping[str, Sequence[str]]  # role or treatment -> the names given with --column

_PRODUCT_CODES = (
    "sku productid stockcode productcode itemcode productsku itemsku variantsku lineitemsku variantid "
    "articleid articleno articlenumber itemno itemnumber productnumber movieid bookid trackid songid "
    "gameid videoid contentid businessid"
)
_PRODUCT_NAMES = "productname producttitle itemname itemtitle lineitemname movietitle booktitle"

EVENT_ROLES: Roles = {
    "user_id": (
        "userid",
        "customerid clientid accountid memberid buyerid shopperid reviewerid customerno customernumber",
        "user customer client uid visitorid",
    ),
    "anonymous_id": ("anonymousid userpseudoid", "visitorid", "cookieid"),
    "item_id": ("itemid", _PRODUCT_CODES, "item product article movie iid asin isbn"),
    "type": (
        "eventtype interactiontype feedbacktype",
        "event eventname action behavior behaviour behaviortype",
        "type",
    ),
    "rating": ("rating", "ratings stars bookrating userrating"),
    "quantity": ("quantity", "qty lineitemquantity quantityordered qtyordered units"),
    "value": ("value eventvalue",),
    "weight": ("eventweight", "weight", "playcount plays listencount viewcount count"),
    "label": ("label", "clicked isclick isclicked click"),
    "status": ("orderstatus", "financialstatus paymentstatus", "status"),
    "cancelled": ("cancelledat canceledat", "iscancelled iscanceled cancelled canceled"),
    "timestamp": (
        "timestamp",
        "eventtime eventtimestamp eventdate invoicedate orderdate ordertime orderedat purchasedate "
        "purchasedat transactiondate occurredat",
        "datetime createdat datecreated created unixtime",
        "date day",
        "time ts",
    ),
    "event_id": ("eventid interactionid",),
    "order_id": (
        "orderid",
        "orderno ordernumber invoiceno invoicenumber invoiceid",
        "transactionid basketid receiptid order invoice",
    ),
    # In an orders file, a bare "name" is as often the customer's.
    "title": (_PRODUCT_NAMES, "title", "description productdescription itemdescription"),
}
ITEM_ROLES: Roles = {
    "item_id": ("itemid", _PRODUCT_CODES, "id", "item product article movie iid asin isbn code"),
    "title": ("title", _PRODUCT_NAMES, "name", "product"),
    "entity": ("entity entityid",),
    "group": ("group groupid itemgroupid", "parent parentid parentsku variantof", "productid styleid handle"),
    "price": ("price", "unitprice variantprice", "regularprice listprice retailprice"),
    "stock": (
        "stock",
        "inventory stocklevel stockquantity stockqty inventoryquantity variantinventoryqty quantityavailable "
        "quantityinstock unitsinstock onhand",
        "quantity qty",
    ),
    "availability": ("availability stockstatus", "instock isinstock", "available isavailable"),
    "repeatable": ("repeatable",),
    "hidden": ("hidden", "ishidden"),
    "description": (
        "description",
        "productdescription itemdescription longdescription shortdescription",
        "summary synopsis overview plot",
    ),
    "url": ("url", "link permalink producturl itemurl"),
    "image": ("image", "imageurl imagelink imagesrc thumbnail thumbnailurl"),
    "published_at": ("publishedat",),
    "expires_at": ("expiresat",),
}
TRIPLE_ROLES: Roles = {
    "head": ("head headid", "subject source h s", "from src start fromid sourceid startid node1 entity1"),
    "relation": (
        "relation relationid",
        "predicate relationship rel r p",
        "type edge edgetype label property",
    ),
    "tail": ("tail tailid", "object target t o", "to dst end toid targetid endid node2 entity2 value"),
    "item_id": ("itemid", _PRODUCT_CODES),
}
ROLES_BY_KIND = {
    TableKind.INTERACTIONS: EVENT_ROLES,
    TableKind.ITEMS: ITEM_ROLES,
    TableKind.TRIPLES: TRIPLE_ROLES,
}
# If two columns could have one of these roles, the first has it. For other roles, the user must choose.
FIRST_MATCH_ROLES = {"anonymous_id", "weight", "label", "status", "cancelled", "description", "url", "image"}
FLAG_TREATMENTS = (Treatment.ATTRIBUTE, Treatment.LIST, Treatment.BANDS, Treatment.PROPERTY, Treatment.IGNORE)


def split_name(name: str) -> list[str]:
    """Return the lower-case words of a column name, without the type suffix of RecBole's headers."""
    name = re.sub(r"(?i):(token|float)(_seq)?$", "", name)
    if name.isascii():
        return re.findall("[a-z0-9]+", name.lower())
    # The lower case of the Turkish İ has a combining dot. Other marks, such as Hindi's vowels, are letters.
    characters = unicodedata.normalize("NFKC", name).replace("İ", "i").lower()
    return "".join(
        character if unicodedata.category(character)[0] in "LMN" else " " for character in characters
    ).split()


def split_camel_case(name: str) -> list[str]:
    """Like `split_name`, but `orderDate` is also two words."""
    return split_name(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))


def normalize_name(name: str) -> str:
    """`Customer ID`, `customerId` and RecBole's `customer_id:token` are one name."""
    return "".join(split_name(name))


def parse_flags(flags: Iterable[str]) -> dict[str, list[str]]:
    """Parse each `--column ROLE=NAME`."""
    roles = list(dict.fromkeys([*EVENT_ROLES, *ITEM_ROLES, *TRIPLE_ROLES, *FLAG_TREATMENTS]))
    column_flags: dict[str, list[str]] = {}
    for flag in flags:
        role, equals, name = (part.strip() for part in flag.partition("="))
        if not equals or role not in roles:
            raise UserError(f"--column {flag} must be ROLE=NAME, with ROLE one of {', '.join(roles)}.")
        column_flags.setdefault(role, []).append(name)
    return column_flags


def get_known_names(roles: Roles, column_flags: ColumnFlags) -> set[str]:
    """Return the normalized names by which a header row is distinguished from the other rows."""
    usual_names = {name for ranks in roles.values() for rank in ranks for name in rank.split()}
    return (usual_names | {normalize_name(name) for names in column_flags.values() for name in names}) - {""}


def find_matching_columns(columns: Sequence[str], names: Iterable[str]) -> list[str]:
    """Return the columns whose normalized name is that of one of `names`."""
    normalized_names = {normalize_name(name) or name for name in names}
    return [column for column in columns if (normalize_name(column) or column) in normalized_names]


def detect_roles(
    source_name: str,
    columns: Sequence[str],
    roles: Roles,
    column_flags: ColumnFlags,
    declared_roles: Mapping[str, str | None],
    shared_columns: Sequence[str] = (),
) -> dict[str, str]:
    """Return role -> column: from `column_flags`, else from `declared_roles`, else by the usual names.

    Of two possible item ids, the one that the other table also has (`shared_columns`) wins.
    """
    detected_roles = {}
    for role in roles:
        names = column_flags.get(role, [])
        if matches := [name for name in names if name in columns] or find_matching_columns(columns, names):
            detected_roles[role] = matches[0]
    treated_columns = find_matching_columns(
        columns, [name for treatment in FLAG_TREATMENTS for name in column_flags.get(treatment, [])]
    )
    undecided_roles = [
        role
        for role in dict.fromkeys([*roles, *declared_roles])
        if role not in detected_roles and "" not in column_flags.get(role, [])
    ]
    flagged_columns = {
        *treated_columns,
        *(detected_roles[role] for role in detected_roles.keys() - {"entity"}),
    }
    for role in undecided_roles:
        if (column := declared_roles.get(role)) and column not in flagged_columns:
            detected_roles[role] = column
    for role in undecided_roles:
        if role in declared_roles:
            continue
        # An item's id may also be its entity, but only a flag makes it so.
        assigned = [
            name for other_role, name in detected_roles.items() if role != "item_id" or other_role != "entity"
        ]
        free_columns = [column for column in columns if column not in assigned + treated_columns]
        candidates = find_candidates(free_columns, roles[role], shared_columns if role == "item_id" else ())
        if len(candidates) > 1 and role not in FIRST_MATCH_ROLES:
            raise UserError(
                f"{source_name}: {' or '.join(candidates)} could be the {role}. "
                f"{format_column_list(columns)} Choose with --column {role}=NAME."
            )
        if candidates:
            detected_roles[role] = candidates[0]
    return detected_roles


def find_candidates(
    columns: Sequence[str], ranks: Sequence[str], shared_columns: Sequence[str] = ()
) -> list[str]:
    """Return the columns of the first of `ranks` that has any."""
    # What an orders table calls product_id, the products table calls id.
    id_names = ["id"] if find_matching_columns(shared_columns, ["productid", "itemid"]) else []
    for pool in (find_matching_columns(columns, [*shared_columns, *id_names]), columns):
        for rank in ranks:
            if candidates := find_matching_columns(pool, rank.split()):
                return candidates
    return []


def format_column_list(columns: Sequence[str]) -> str:
    return f"Its columns are {', '.join(repr(column[:60]) for column in columns[:60])}."
