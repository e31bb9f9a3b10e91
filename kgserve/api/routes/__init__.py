"""The HTTP routes, one module per resource.

A route's `name`, by default its function's name, is part of its OpenAPI operation id, from which generated
clients name their methods. Set `name` when you rename the function.
"""
