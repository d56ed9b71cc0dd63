"""Checks of the Dockerfile and compose.yaml that need no Docker engine."""

import json
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import httpx2

from facesearch.settings import Settings
from harness.commands import get_clean_environment
from harness.postgres import require_program
from harness.serving import (
    CollectionApi,
    assert_status,
    find_free_port,
    make_auth_headers,
    wait_until,
)
from tests.deployment.containers import CHECKOUT, make_secrets, rewrite_container_paths, run_process


def load_compose_services(*profiles):
    options = [f"--profile={profile}" for profile in profiles]
    command = [
        require_program("docker-compose"),
        f"--env-file={os.devnull}",
        *options,
        "config",
        "--format=json",
    ]
    text = subprocess.check_output(command, cwd=CHECKOUT, env=get_clean_environment())
    return json.loads(text)["services"]


def test_profiles_add_services_to_the_defaults():
    default_services = {"secrets", "db", "api"}
    assert load_compose_services().keys() == default_services
    assert load_compose_services("scale").keys() == default_services | {
        "replica",
        "worker",
        "proxy",
        "s3",
    }
    assert load_compose_services("milvus").keys() == default_services | {"milvus"}


def test_replicas_share_storage_but_not_data_directories():
    services = load_compose_services("scale")
    replicas = [services[name] for name in ("api", "replica", "worker")]
    mounts = [
        {volume["target"]: volume["source"] for volume in replica["volumes"]}
        for replica in replicas
    ]
    assert all(replica["environment"] == replicas[0]["environment"] for replica in replicas)
    assert len({mount["/blobs"] for mount in mounts}) == 1
    journal_dir = replicas[0]["environment"]["FACESEARCH_JOURNAL_DIR"]
    assert len({mount[journal_dir] for mount in mounts}) == 1
    assert len({mount["/data"] for mount in mounts}) == 3


def test_compose_publishes_only_the_api_pins_images_and_mounts_existing_files():
    for name, service in load_compose_services("scale", "milvus").items():
        published = [port["host_ip"] for port in service.get("ports", [])]
        assert published == (["127.0.0.1"] if name in ("api", "proxy") else [])
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
        for mount in service["volumes"]:
            assert mount["type"] == "volume" or Path(mount["source"]).is_file()


def test_secrets_are_stable_and_unique(tmp_path_factory):
    first_root, second_root = (tmp_path_factory.mktemp("root") for _ in range(2))
    first_secrets = make_secrets(first_root)
    assert make_secrets(first_root) == first_secrets
    passwords = {
        secrets[name]
        for secrets in (first_secrets, make_secrets(second_root))
        for name in ("postgres", "s3")
    }
    assert [len(password) for password in passwords] == [48] * 4


def test_docs_list_every_setting():
    page = (CHECKOUT / "docs/deployment.md").read_text()
    documented_names = set(re.findall(r"^\| `FACESEARCH_(\w+)`", page, re.MULTILINE))
    assert documented_names == {name.upper() for name in Settings.model_fields} | {"HOST", "PORT"}


def parse_dockerfile(root):
    """Return the Dockerfile's instructions as (keyword, arguments) pairs."""
    text = rewrite_container_paths((CHECKOUT / "docker/Dockerfile").read_text(), root).replace(
        "\\\n", ""
    )
    return [line.split(" ", 1) for line in text.splitlines() if line and line[0] != "#"]


def simulate_build(root, environment):
    """Run the COPY and RUN instructions, except `useradd`, checking .dockerignore."""
    allowed_paths = re.findall("^!(.+)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE)
    for keyword, text in parse_dockerfile(root):
        if keyword == "COPY" and "--from" not in text:
            *sources, target = (part for part in text.split() if not part.startswith("--"))
            assert set(sources) <= set(allowed_paths)
            for source in sources:
                copy_source(CHECKOUT / source, root / "src" / target, root)
        elif keyword == "RUN" and not text.startswith("useradd"):
            subprocess.run(text, shell=True, check=True, cwd=root / "src", env=environment)


def copy_source(source, target, root):
    if source.is_dir():
        shutil.copytree(source, target)
    elif target == root / "src":
        target.mkdir(exist_ok=True)
        shutil.copy(source, target)
    else:
        target.parent.mkdir(parents=True)
        target.write_text(rewrite_container_paths(source.read_text(), root))
        target.chmod(0o755)


def test_dockerfile_commands_install_and_serve(
    tmp_path_factory, blank_postgres_url, s3_url, photos_by_person
):
    """Reuses this environment's dependencies. scripts/check_image.py installs them for real."""
    root = tmp_path_factory.mktemp("image")
    instructions = dict(parse_dockerfile(root))
    path = [root / "usr/local/bin", Path(sys.executable).parent, os.environ["PATH"]]
    environment = get_clean_environment() | {
        "PATH": os.pathsep.join(map(str, path)),
        # Python ignores the .pth files of PYTHONPATH, which hides the checkout.
        "PYTHONPATH": os.pathsep.join(site.getsitepackages()),
    }
    # Use the trial pack, because the model hub may be unreachable.
    extras = f"{instructions['ARG'].removeprefix('EXTRAS=')},trial"
    # pip inverts PIP_NO_BUILD_ISOLATION: 0 disables the isolation.
    pip_options = {"PIP_NO_DEPS": "1", "PIP_IGNORE_INSTALLED": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    simulate_build(root, environment | pip_options | {"EXTRAS": extras})
    shutil.rmtree(root / "src")
    make_secrets(root)

    port = find_free_port()
    environment |= dict(pair.split("=") for pair in shlex.split(instructions["ENV"])) | {
        "FACESEARCH_PORT": str(port),
        "FACESEARCH_PACK": "trial",
        "FACESEARCH_DATABASE_URL": blank_postgres_url,
        "FACESEARCH_STORAGE_URL": s3_url,
    }

    def run_in_container(command):
        options = {"env": environment, "cwd": root, "capture_output": True, "text": True}
        return subprocess.run(command, shell=True, **options)

    with run_process(
        json.loads(instructions["CMD"]), root / "log", env=environment, cwd=root
    ) as server:
        wait_until(
            lambda: "Serving" in (root / "log").read_text() or server.poll(), timeout_seconds=600
        )
        health = run_in_container(instructions["HEALTHCHECK"].partition(" CMD ")[2])
        assert health.returncode == 0, (root / "log").read_text()
        key = (root / "data/api-key").read_text().strip()
        url = f"http://127.0.0.1:{port}"
        with httpx2.Client(base_url=url, headers=make_auth_headers(key), timeout=300) as api:
            album = CollectionApi.create(api)
            album.add_photos(photos_by_person[0][:2] + photos_by_person[1][:2])
            assert len(album.search_by_photos(photos_by_person[0][2:4])) == 2
            assert_status(api.get("/openapi.json"))
            assert api.get("/").is_success
        assert "files: 8" in run_in_container(f"facesearch backup {root}/data/backup").stdout
        server.terminate()
        assert server.wait() == 0
    log = (root / "log").read_text()
    assert key not in log
    assert all(json.loads(line)["level"] == "info" for line in log.splitlines())
