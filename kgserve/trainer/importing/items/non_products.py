"""Recognise order lines that are charges or adjustments, such as postage, and not products."""

import re
from collections import Counter
from collections.abc import Mapping

SHIPPING_TERMS = {"postage", "shipping", "surcharge"}
CHARGE_TERMS = {"fee", "charge", "cost", "adjustment", "commission", "vat"}
# These also name products: a pram is a carriage, and a book is a manual.
AMBIGUOUS_TERMS = {
    *("carriage", "delivery", "freight", "post", "handling", "packing", "packaging", "discount", "coupon"),
    *("manual", "sample", "tax", "tip", "gratuity", "rounding", "refund", "deposit", "debt"),
}
MODIFIERS = {
    *("and", "standard", "express", "next", "day", "free", "flat", "rate", "international", "domestic"),
    *("extra", "additional", "bank", "card", "payment", "service", "sale", "order", "price", "adjust", "bad"),
}
TERMS = SHIPPING_TERMS | CHARGE_TERMS | AMBIGUOUS_TERMS
# An id is atypical if less than this share of the products have ids of its pattern.
MIN_PATTERN_SHARE = 0.05


def find_non_products(titles: Mapping[str, str | None]) -> set[str]:
    """Return the ids of the charges among an order file's items, given as id -> title.

    A label (the title, or else the id) that can only be a charge suffices: "Shipping", "Bank charges". One
    that could be a product, such as "Carriage", also needs an id that is unlike the products' ids.
    """
    certain_ids, possible_ids = set(), set()
    for item_id, title in titles.items():
        words = [word.removesuffix("s") for word in re.findall(r"[^\W\d_]+", (title or item_id).casefold())]
        if TERMS.isdisjoint(words):
            continue
        has_only_terms = all(word in TERMS or word in MODIFIERS for word in words)
        is_compound_charge = len(words) > 1 and words[-1] in CHARGE_TERMS
        if has_only_terms and (is_compound_charge or not SHIPPING_TERMS.isdisjoint(words)):
            certain_ids.add(item_id)
        elif has_only_terms or words[-1] in SHIPPING_TERMS | CHARGE_TERMS:
            possible_ids.add(item_id)
    if not possible_ids:
        return certain_ids
    pattern_counts = Counter(map(_get_id_pattern, titles.keys() - certain_ids - possible_ids))
    min_count = MIN_PATTERN_SHARE * pattern_counts.total()
    return certain_ids | {
        item_id for item_id in possible_ids if pattern_counts[_get_id_pattern(item_id)] < min_count
    }


def _get_id_pattern(item_id: str) -> tuple[bool, bool]:
    """Return whether the id starts with a digit, and whether it contains one."""
    return item_id[:1].isdigit(), any(map(str.isdigit, item_id))
