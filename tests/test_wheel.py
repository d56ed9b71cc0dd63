"""Tests that the wheel migrates, serves and searches when installed outside the checkout."""

import json
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from harness.commands import assert_success, run_command
from harness.serving import ADMIN_KEY, run_server

ROOT = Path(__file__).parents[1]


def install_wheel(directory):
    """Install the wheel in a new venv. Return its `facesearch` executable and site-packages."""
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", directory / "dist", ROOT]
    subprocess.run(build, check=True)  # The wheel is built from the sdist, which tests that too.
    (wheel,) = (directory / "dist").glob("*.whl")
    venv.create(directory / "venv", symlinks=True)
    paths = sysconfig.get_paths("venv", vars={"base": directory / "venv"})
    scripts, packages = Path(paths["scripts"]), Path(paths["purelib"])
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel], check=True)
    # Reuse the installed dependencies. Nested .pth files are ignored, which hides the checkout.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return scripts / "facesearch", packages


def list_package_files(package):
    files = (path for path in package.rglob("*") if path.is_file())
    return {path.relative_to(package) for path in files if "__pycache__" not in path.parts}


def test_installed_wheel_migrates_serves_and_searches(tmp_path, photos_by_person, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    command, packages = install_wheel(tmp_path)
    program = "import facesearch, sys; print(facesearch.__file__, *sys.path, sep='\\n')"
    origin, *path = assert_success(
        run_command("-c", program, command=command.with_name("python"))
    ).splitlines()
    assert Path(origin).is_relative_to(packages) and str(ROOT / "app") not in path
    assert list_package_files(ROOT / "app" / "facesearch") <= list_package_files(
        packages / "facesearch"
    )

    for label, person in zip("ab", photos_by_person, strict=False):
        Path("photos", label).mkdir(parents=True)
        for photo in person[:3]:
            shutil.copy(photo, Path("photos", label))
    with run_server(tmp_path / "data", command) as server:
        settings = {"command": command, "url": server.url, "api_key": ADMIN_KEY}
        assert_success(
            run_command("ingest", "photos", "-c", "album", "--labels-from-folders", **settings)
        )
        output = assert_success(
            run_command("search", *photos_by_person[1][7:], "-c", "album", "--json", **settings)
        )
    assert [result["label"] for result in json.loads(output)["results"]] == ["b"] * 3
