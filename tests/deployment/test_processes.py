"""Servers and workers that run as separate processes."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import httpx2

from facesearch.services.periodic_tasks import TaskIntervals
from harness.commands import get_clean_environment, get_error_line, run_command
from harness.postgres import require_program
from harness.serving import (
    COMMAND,
    CollectionApi,
    assert_status,
    find_free_port,
    make_auth_headers,
    make_zip,
    open_api,
    run_server,
    wait_for_job,
    wait_until,
)
from tests.deployment.containers import CHECKOUT, rewrite_container_paths, run_process


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def run_proxy(servers, port, root):
    """Run nginx in front of `servers`, with the configuration that compose.yaml mounts."""
    (root / "tmp").mkdir(parents=True)
    config = rewrite_container_paths((CHECKOUT / "docker/nginx.conf").read_text(), root)
    for name, server in zip(("api", "replica"), servers, strict=True):
        config = config.replace(f"{name}:8000", urlsplit(server.url).netloc)
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_path_directives = "".join(f"{module}_temp_path {root}/tmp; " for module in modules)
    (root / "nginx.conf").write_text(
        config.replace("listen 8080;", f"listen 127.0.0.1:{port};").replace(
            "http {", "http {" + temp_path_directives
        )
    )
    options = ["-e", "stderr", "-c", root / "nginx.conf", "-g", "daemon off; master_process off;"]
    return run_process([require_program("nginx", "/usr/sbin"), *options], root / "log")


def test_concurrently_started_replicas_serve_behind_the_proxy(
    tmp_path, blank_postgres_url, directory_url, photos_by_person
):
    settings = {"database_url": blank_postgres_url, "storage_url": directory_url, "api_key": ""}
    with ExitStack() as stack, ThreadPoolExecutor(2) as executor:
        server_contexts = [run_server(tmp_path / name, **settings) for name in ("one", "two")]
        servers = list(executor.map(stack.enter_context, server_contexts))
        (key_file,) = tmp_path.glob("*/api-key")
        key = key_file.read_text().strip()
        port = find_free_port()
        stack.enter_context(run_proxy(servers, port, tmp_path / "proxy"))
        wait_until(lambda: is_listening(port))
        url = f"http://127.0.0.1:{port}"
        api = stack.enter_context(
            httpx2.Client(base_url=url, headers=make_auth_headers(key), timeout=300)
        )

        assert len(assert_status(api.get("/v1/keys"))["keys"]) == 1
        album = CollectionApi.create(api)
        photo = ("Jane Doe.png", photos_by_person[0][0].read_bytes())
        reply = album.post("/images", files={"files": photo}, data={"label": "Jane Doe"})
        (image,) = assert_status(reply)["images"]
        for _ in range(4):
            assert api.get(image["image_url"]).content == photo[1]
        wait_until(lambda: all("/pictures/" in server.log.read_text() for server in servers))

        servers[0].process.terminate()
        assert servers[0].process.wait() == 0
        for _ in range(4):
            assert api.get(image["image_url"]).content == photo[1]

        lines = [line for server in servers for line in server.log.read_text().splitlines()]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        (upload,) = [entry for entry in entries if entry.get("route", "").endswith("/images")]
        assert upload["request_id"] == reply.headers["x-request-id"]
        assert (upload["method"], upload["status"], upload["key_id"]) == ("POST", 200, 1)
        log_text = json.dumps(entries) + (tmp_path / "proxy/log").read_text()
        (signature,) = parse_qs(urlsplit(image["image_url"]).query)["signature"]
        assert not any(secret in log_text for secret in (key, signature, "Jane"))


def test_graceful_shutdown_finishes_the_request_in_progress(tmp_path, photos_by_person):
    with run_server(tmp_path) as server:
        album = CollectionApi.create(server.client)
        form = server.client.build_request(
            "POST", f"{album.url}/images", files={"files": photos_by_person[0][0].read_bytes()}
        )
        body = form.read()

        def iter_body_with_shutdown():
            yield body[:100]
            with httpx2.Client(
                base_url=server.url, headers=server.client.headers
            ) as metrics_client:
                wait_until(
                    lambda: "requests_in_progress 2.0" in metrics_client.get("/metrics").text
                )
            server.process.terminate()
            wait_until(lambda: not is_listening(form.url.port))
            yield body[100:]

        reply = album.post("/images", content=iter_body_with_shutdown(), headers=form.headers)
        assert assert_status(reply)["images"][0]["status"] == "added"
        assert server.process.wait() == 0
        assert reply.headers["x-request-id"] in server.log.read_text()
    assert len(list((tmp_path / "indexes").iterdir())) == 1


def test_job_of_a_killed_worker_is_finished_by_another(
    start_replica, tmp_path, postgres_url, directory_url, packs, photos_by_person
):
    api = start_replica(job_threads=0)
    album = CollectionApi.create(api)
    photos = {
        f"{n}/{path.name}": path.read_bytes() for n in range(7) for path in photos_by_person[n]
    }
    import_response = album.post("/imports", files={"file": make_zip(photos)})
    job_url = f"/v1/jobs/{assert_status(import_response, 202)['id']}"
    environment = get_clean_environment() | {
        "FACESEARCH_DATABASE_URL": postgres_url,
        "FACESEARCH_STORAGE_URL": directory_url,
    }

    def run_worker(name):
        command = [COMMAND, "worker", "--pack", "trial", "--data-dir", tmp_path / name]
        return run_process(command, tmp_path / f"{name}.log", env=environment)

    with run_worker("killed"):
        wait_until(lambda: assert_status(api.get(job_url))["done"], timeout_seconds=300)
    job = assert_status(api.get(job_url))
    assert (job["state"], job["done"] < len(photos)) == ("running", True)

    # A replica with a short heartbeat timeout requeues the job, while no worker is running.
    settings = api.container.settings.model_copy(update={"data_dir": tmp_path / "monitor"})
    intervals = TaskIntervals(scale=1 / 20, heartbeat_timeout_seconds=0.5)
    with open_api(settings, packs, intervals=intervals):
        wait_until(lambda: assert_status(api.get(job_url))["state"] == "queued")

    with run_worker("second") as second:
        result = wait_for_job(api, import_response)["result"]
        second.terminate()
        assert second.wait() == 0
    assert (result["added"], result["duplicate"], result["rejected"]) == (len(photos), 0, 0)
    images = assert_status(album.get("/images", params={"limit": 100}))["images"]
    assert sorted(image["filename"] for image in images) == sorted(photos)
    assert assert_status(album.get())["index"]["faces"] == sum(
        len(image["faces"]) for image in images
    )


def test_worker_rejects_sqlite(tmp_path):
    assert "PostgreSQL" in get_error_line(run_command("worker", data_dir=tmp_path))
