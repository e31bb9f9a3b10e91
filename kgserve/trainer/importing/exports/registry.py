"""All export formats, and the choice of one for a table."""

from collections.abc import Sequence

from kgserve.store.errors import UserError
from kgserve.trainer.importing.columns import find_matching_columns
from kgserve.trainer.importing.exports.declaration import ExportFormat
from kgserve.trainer.importing.exports.platforms import (
    ga4,
    gorse,
    magento,
    merchant_center,
    metarank,
    mind,
    neo4j,
    personalize,
    public_datasets,
    segment,
    shopify,
    woocommerce,
)
from kgserve.trainer.importing.mapping import TableKind

GENERIC_FORMAT_NAME = "generic"  # for --format: apply no export format

# Of two formats that match a header, the earlier one is chosen.
FORMATS = (
    shopify.INVENTORY,
    shopify.PRODUCTS,
    shopify.ORDERS,
    woocommerce.PRODUCTS,
    magento.PRODUCTS,
    merchant_center.PRODUCTS,
    ga4.EVENTS,
    metarank.INTERACTIONS,
    metarank.ITEMS,
    segment.EVENTS,
    gorse.FEEDBACK,
    gorse.ITEMS,
    personalize.INTERACTIONS,
    personalize.ITEMS,
    neo4j.NODES,
    neo4j.RELATIONSHIPS,
    neo4j.USER_RELATIONSHIPS,
    mind.BEHAVIORS,
    mind.NEWS,
    public_datasets.AMAZON_REVIEWS,
    public_datasets.AMAZON_METADATA,
    public_datasets.HM_TRANSACTIONS,
    public_datasets.HM_ARTICLES,
    public_datasets.WIKIDATA_QUERY,
)
FORMAT_NAMES = (*dict.fromkeys(export_format.name for export_format in FORMATS), GENERIC_FORMAT_NAME)


def list_formats(kind: TableKind, requested_name: str | None) -> list[ExportFormat]:
    """Return the formats that a table of `kind` may have: those that --format names, if it has any."""
    if requested_name == GENERIC_FORMAT_NAME:
        return []
    if requested_name not in (None, *FORMAT_NAMES):
        raise UserError(f"--format {requested_name} is not one of {', '.join(FORMAT_NAMES)}.")
    formats = [export_format for export_format in FORMATS if export_format.kind == kind]
    return [export_format for export_format in formats if export_format.name == requested_name] or formats


def choose_format(kind: TableKind, columns: Sequence[str], requested_name: str | None) -> ExportFormat | None:
    """Return the format whose signature `columns` match, or else one that --format names and that fits.

    A format fits if the table has one of its role columns. An import may also have tables of other origins.
    """
    formats = list_formats(kind, requested_name)
    for export_format in formats:
        if any(signature(columns) for signature in export_format.signatures):
            return export_format
    for export_format in reversed(formats):
        names = [
            name
            for role_name in export_format.roles.values()
            if role_name
            for name in (role_name, *export_format.aliases.get(role_name, ()))
        ]
        if export_format.name == requested_name and find_matching_columns(columns, names):
            return export_format
    return None
