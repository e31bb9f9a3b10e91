"""Give one spelling to the attribute values that differ only in letter case or Unicode form."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kgserve.store.records import ItemFields

Attributes = Mapping[str, Sequence[str] | None]


def unify_spellings(changes: Iterable[ItemFields], stored_attributes: Iterable[Attributes]) -> dict[str, str]:
    """Replace each entity of `changes` with its most frequent spelling, in place. Return old -> new.

    A spelling of `stored_attributes`, which are those that the import leaves unchanged, takes precedence.
    """
    changes = [change for change in changes if change.get("attributes")]
    imported_counts = _count_entities(change["attributes"] for change in changes)
    stored_counts = _count_entities(stored_attributes)
    replacements: dict[str, dict[str, str]] = {}
    for relation, counts in imported_counts.items():
        if re.search(r"(^|_)(id|code|key)s?$", relation):  # ids are case-sensitive
            continue
        spellings: dict[str, str] = {}
        for entity, _ in [*stored_counts[relation].most_common(), *counts.most_common()]:
            spellings.setdefault(_fold_case(entity), entity)
        if changed := {
            entity: spelling for entity in counts if (spelling := spellings[_fold_case(entity)]) != entity
        }:
            replacements[relation] = changed
    for change in changes if replacements else ():
        attributes = change["attributes"] = dict(change["attributes"])
        for relation in replacements.keys() & attributes.keys():
            entities = (replacements[relation].get(entity, entity) for entity in attributes[relation] or ())
            attributes[relation] = list(dict.fromkeys(entities))
    return {old: new for changed in replacements.values() for old, new in changed.items()}


def _count_entities(all_attributes: Iterable[Attributes]) -> defaultdict[str, Counter[str]]:
    entities_by_relation: defaultdict[str, list[str]] = defaultdict(list)
    for attributes in all_attributes:
        for relation, entities in attributes.items():
            if entities:
                entities_by_relation[relation] += entities
    return defaultdict(Counter, {relation: Counter(each) for relation, each in entities_by_relation.items()})


def _fold_case(entity: str) -> str:
    if "://" in entity:  # an IRI is case-sensitive
        return entity
    return unicodedata.normalize("NFKC", entity).replace("İ", "i").casefold()
