"""Runs the task pages against a real server, and checks the manual's links and error codes."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from facesearch import errors
from facesearch.api import problems
from harness.commands import assert_success, get_clean_environment
from harness.serving import ADMIN_KEY, COMMAND, run_server
from scripts.demo_tour import copy_sample_photos

CHECKOUT = Path(__file__).parents[1]
DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
INTERPRETER_BY_LANGUAGE = {
    "bash": ["bash", "-euo", "pipefail", "-c"],
    "python": [sys.executable, "-c"],
}
# The functions other than exception constructors that take an error code, and its position.
CODE_INDEX_BY_FUNCTION = {
    "_build_response": 1,
    "_fail_job": 1,
    "_make_download_error": 1,
    "_reject_invalid_rows": 1,
}


def join_code_blocks(language, text):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE))


def read_prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def iter_error_codes(module):
    """Yield the literal error codes in the syntax tree `module`."""
    for node in ast.walk(module):
        match node:
            case ast.ClassDef(name=name) if name.endswith("Error"):
                yield from re.findall(r"super\(\)\.__init__\('(\w+)'", ast.unparse(node))
            case ast.Call(func=ast.Name("make_not_found_error"), args=[_, ast.Constant(kind), _]):
                yield f"{kind}_not_found"
            case ast.Call(
                func=ast.Call(ast.Name("_get_error_class")), args=[ast.Constant(code), _]
            ):
                yield code
            case ast.Call(func=ast.Name(name) | ast.Attribute(attr=name), args=[_, *_] as args):
                if name in CODE_INDEX_BY_FUNCTION:
                    argument = args[CODE_INDEX_BY_FUNCTION[name]]
                elif name.endswith("Error") and (len(args) > 1 or hasattr(errors, name)):
                    argument = args[0]
                else:
                    continue
                if isinstance(argument, ast.Constant) and isinstance(argument.value, str):
                    yield argument.value


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.mark.parametrize(
    ("page_name", "language"),
    [("events.md", "bash"), ("archives.md", "bash"), ("apps.md", "bash"), ("apps.md", "python")],
)
def test_example_output_matches_page(page_name, language, server, tmp_path):
    if language == "bash" and not all(map(shutil.which, ("bash", "curl", "jq"))):
        pytest.skip("the shell examples need bash, curl and jq")
    copy_sample_photos(tmp_path)
    page = (DOCS / page_name).read_text("utf-8")
    variables = {
        "FACESEARCH_URL": server.url,
        "FACESEARCH_API_KEY": ADMIN_KEY,
        "PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}",
    }
    process = subprocess.run(
        [*INTERPRETER_BY_LANGUAGE[language], join_code_blocks(language, page)],
        cwd=tmp_path,
        env=get_clean_environment() | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert assert_success(process) == join_code_blocks("text", page)


def test_every_app_task_has_bash_and_python_examples():
    _, *tasks, _comparison = (DOCS / "apps.md").read_text("utf-8").split("\n## ")
    assert tasks and all(
        join_code_blocks("bash", task) and join_code_blocks("python", task) for task in tasks
    )


def test_documented_error_codes_equal_codes_in_source():
    source_codes = {code for code, _hint in problems._HTTP_ERRORS_BY_STATUS.values()}
    source_codes.add("job_cancelled")  # `Jobs.wait` formats it from the job's state.
    for path in (CHECKOUT / "app/facesearch").rglob("*.py"):
        source_codes.update(iter_error_codes(ast.parse(path.read_text("utf-8"))))
    _, errors_section = read_prose(DOCS / "api.md").split("\n## Errors\n")
    code_cells = re.findall(r"^\| [^|]+ \| (.+) \|$", errors_section, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(code_cells))) == source_codes


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        # With two equal headings, the link may reach the wrong one.
        if not target.exists() or (anchor and list_anchors(target).count(anchor) != 1):
            broken_links.append(link)
    assert broken_links == []


def test_readme_links_every_page():
    linked_names = re.findall(r"\]\(docs/([\w-]+\.md)", read_prose(CHECKOUT / "README.md"))
    assert set(linked_names) == {page.name for page in DOCS.glob("*.md")}
