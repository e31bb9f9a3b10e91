"""Print the server's OpenAPI document, from which src/schema.ts is generated."""

import json
from typing import Any

from kgserve.api.app import Application

no_service: Any = None  # only requests need one
print(json.dumps(Application(no_service).openapi()))
