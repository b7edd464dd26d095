"""The OpenAPI document that a gateway serves."""

import openapi_spec_validator

from surtitle.gateway.api.route_table import ROUTES


async def test_openapi_document_conforms_to_specification(service_client):
    document = await service_client.request("GET", "/openapi.json")
    openapi_spec_validator.validate(document)


async def test_openapi_document_has_one_operation_for_each_route(service_client):
    document = await service_client.request("GET", "/openapi.json")
    operation_count = sum(len(operations) for operations in document["paths"].values())
    assert operation_count == len(ROUTES)
