"""The node and relationship files of `neo4j-admin database import`, whose headers are `name:type`."""

import re
from pathlib import Path

import polars as pl

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_patterns
from kgserve.trainer.importing.exports.export_frame import ExportFrame
from kgserve.trainer.importing.exports.expressions import split_list
from kgserve.trainer.importing.mapping import TableKind, Treatment

_HEADER = re.compile(
    r"(?P<name>.*?):(?P<type>[A-Za-z_]+)(?P<array>\[\])?(?:\((?P<id_space>[^)]*)\))?\s*(?:\{.*\})?"
)
_UNUSED_TYPES = ("ignore", "action", "point", "vector", "duration", "time", "localtime")
_NODE_ID = r"(?i).*:ID\s*([({].*)?"
_RELATIONSHIP = match_patterns(r"(?i).*:START_ID\b.*", r"(?i).*:END_ID\b.*")


class ReadTypedHeader:
    """Remove the property types from the header, and give the roles in `roles_by_type` to their columns.

    An entity is `SPACE/ID` if its column has an id space, since ids are unique only within one.
    """

    def __init__(self, **roles_by_type: str) -> None:
        self.roles_by_type = roles_by_type

    def apply(self, frame: ExportFrame) -> None:
        for column in frame.columns:
            if not (header := _HEADER.fullmatch(column)):
                continue
            type_name = header["type"].lower()
            if role := self.roles_by_type.get(type_name):
                self._assign_role(frame, role, column, header["id_space"])
            elif type_name in _UNUSED_TYPES or (header["array"] and type_name in ("float", "double")):
                frame.treatments[column] = Treatment.IGNORE
            elif name := "labels" if type_name == "label" else header["name"]:
                name = column if name in frame.rows else name
                frame.rows = frame.rows.rename({column: name})
                if header["array"] or type_name == "label":
                    frame.set_column(name, frame.evaluate(split_list(pl.col(name), ";")))
                    frame.treatments[name] = Treatment.ATTRIBUTE
        if "head" in frame.roles and "relation" not in frame.roles:
            # The type of such a file is an argument of neo4j-admin, and usually the name of the file.
            relation = Path(frame.context.source.name).name.partition(".")[0]
            frame.set_column("file name", frame.evaluate(pl.lit(relation)))
            frame.roles["relation"] = "file name"

    @staticmethod
    def _assign_role(frame: ExportFrame, role: str, column: str, id_space: str | None) -> None:
        frame.roles[role] = column
        entities = f"{id_space}/" + frame.rows[column] if id_space else frame.rows[column]
        if role in ("head", "tail"):
            frame.set_column(column, entities)
        elif role == "item_id" and frame.kind == TableKind.ITEMS:
            frame.rows = frame.rows.with_columns(entities.alias("graph node"))
            frame.roles["entity"] = "graph node"


NODES = ExportFormat(
    name="neo4j",
    title="Neo4j nodes",
    kind=TableKind.ITEMS,
    signatures=[match_patterns(_NODE_ID)],
    steps=[ReadTypedHeader(id="item_id")],
)
RELATIONSHIPS = ExportFormat(
    name="neo4j",
    title="Neo4j relationships",
    kind=TableKind.TRIPLES,
    signatures=[_RELATIONSHIP],
    steps=[ReadTypedHeader(start_id="head", end_id="tail", type="relation")],
)
USER_RELATIONSHIPS = ExportFormat(
    name="neo4j",
    title="Neo4j relationships from users to items",
    kind=TableKind.INTERACTIONS,
    signatures=[_RELATIONSHIP],
    steps=[ReadTypedHeader(start_id="user_id", end_id="item_id", type="type")],
)
