"""Generated clients depend on the operation ids and schema names, so released ones must stay."""

import json
import subprocess
from pathlib import Path

import pytest
from fastapi import FastAPI

from facesearch.api.middleware.access import create_guarded_router
from harness.postgres import require_program
from harness.serving import assert_status

# Recorded from the OpenAPI document of commit b35cddc.
RELEASED_NAMES = json.loads(Path(__file__).with_name("released_openapi_names.json").read_text())


@pytest.mark.parametrize("backend", [None])
def test_document_keeps_released_operation_ids_and_schema_names(api):
    document = assert_status(api.get("/openapi.json"))
    operation_ids = {
        (f"{method.upper()} {path}", operation["operationId"])
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }
    assert set(RELEASED_NAMES["operation_ids"].items()) - operation_ids == set()
    assert set(RELEASED_NAMES["schema_names"]) - document["components"]["schemas"].keys() == set()


@pytest.mark.parametrize("backend", [None])
def test_client_generator_runs_without_warnings(api, tmp_path):
    document = tmp_path / "openapi.json"
    document.write_bytes(api.get("/openapi.json").content)
    (tmp_path / "config.yaml").write_text("post_hooks: []")
    arguments = ["--path", document, "--config", "config.yaml", "--fail-on-warning"]
    process = subprocess.run(
        [require_program("openapi-python-client"), "generate", *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize("backend", [None])
def test_operation_description_states_minimum_scope_once(api):
    assert_status(api.get("/openapi.json"))  # The second request gets the cached document.
    paths = assert_status(api.get("/openapi.json"))["paths"]
    description = paths["/v1/collections/{name}/images"]["post"]["description"]
    assert description.startswith("Index every face")
    assert description.count("Minimum key scope: `write`.") == 1


def test_route_without_policy_cannot_be_declared():
    router = create_guarded_router("/v1", "test")
    with pytest.raises(TypeError, match="declare_route_policy"):
        router.get("/unguarded")(lambda: None)
        FastAPI().include_router(router)
