"""Generates the OpenAPI document from the route table."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from surtitle.gateway.api.route import MediaType, Method, Route

type JsonObject = dict[str, Any]
type AnyRoute = Route[Any, Any]

SCHEMA_REFERENCE_PREFIX = "#/components/schemas/"
PATH_PARAMETER_PATTERN = re.compile(r"{(\w+)}")
BEARER_SCHEME = {"type": "http", "scheme": "bearer", "description": "An API key, or a token"}
ERROR_RESPONSE = {"description": "An error. The `error` field of the JSON body has the message."}


class _SchemaIndex:
    """The JSON schemas of all the types that the routes declare."""

    def __init__(self, routes: Sequence[AnyRoute]) -> None:
        declared_types: list[type] = []
        for route in routes:
            for declared_type in (route.query_type, route.body_type, route.response_type):
                if declared_type is not None and not isinstance(declared_type, MediaType):
                    declared_types.append(declared_type)
        schemas, self.components = msgspec.json.schema_components(
            declared_types, ref_template=SCHEMA_REFERENCE_PREFIX + "{name}"
        )
        self._schemas = dict(zip(declared_types, schemas, strict=True))

    def build_content(self, content_type: type | MediaType) -> JsonObject:
        """Return the `content` object of a request body or a response."""
        if isinstance(content_type, MediaType):
            return {content_type: {}}
        return {MediaType.JSON: {"schema": self._schemas[content_type]}}

    def get_component(self, struct_type: type) -> JsonObject:
        """Return the schema of `struct_type` itself, not the reference to it."""
        reference = self._schemas[struct_type]["$ref"]
        component: JsonObject = self.components[reference.removeprefix(SCHEMA_REFERENCE_PREFIX)]
        return component


def build_openapi_document(routes: Sequence[AnyRoute]) -> JsonObject:
    """Return the OpenAPI 3.1 document that describes `routes`."""
    schema_index = _SchemaIndex(routes)
    paths: dict[str, JsonObject] = {}
    for route in routes:
        operations = paths.setdefault(route.path, {})
        operations[route.http_method.lower()] = _build_operation(route, schema_index)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Surtitle", "version": version("surtitle")},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": schema_index.components,
            "securitySchemes": {"bearer": BEARER_SCHEME},
        },
    }


def _build_operation(route: AnyRoute, schema_index: _SchemaIndex) -> JsonObject:
    operation: JsonObject = {
        "summary": route.handler.__doc__,
        "x-role": route.min_role,
        "parameters": _build_parameters(route, schema_index),
    }
    if route.body_type is not None:
        operation["requestBody"] = {"content": schema_index.build_content(route.body_type)}
    operation["responses"] = _build_responses(route, schema_index)
    return operation


def _build_parameters(route: AnyRoute, schema_index: _SchemaIndex) -> list[JsonObject]:
    parameters: list[JsonObject] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in PATH_PARAMETER_PATTERN.findall(route.path)
    ]
    if route.query_type is None:
        return parameters
    query_schema = schema_index.get_component(route.query_type)
    for name, schema in query_schema["properties"].items():
        is_required = name in query_schema["required"]
        parameters.append({"name": name, "in": "query", "required": is_required, "schema": schema})
    return parameters


def _build_responses(route: AnyRoute, schema_index: _SchemaIndex) -> JsonObject:
    if route.method is Method.WEBSOCKET:
        return {"101": {"description": "A WebSocket"}, "default": ERROR_RESPONSE}
    success_response: JsonObject = {"description": "Success"}
    if route.response_type is not None:
        success_response["content"] = schema_index.build_content(route.response_type)
    return {"2XX": success_response, "default": ERROR_RESPONSE}
