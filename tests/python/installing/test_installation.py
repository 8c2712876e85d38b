"""`cmake --install`, and the files for deployments. The wheel has scripts/test-wheel."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import kubernetes_validate
import yaml

from harness import BUILT, PROGRAM, ROOT, cli, wait_for


def cmake(*arguments):
    return subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)


def test_an_outside_project_finds_a_moved_installation_and_its_program(job):
    assert cmake("--install", BUILT.parent, "--prefix", "first").returncode == 0
    prefix = Path("first").rename("moved").resolve()
    configure = [
        "-S",
        ROOT / "tests" / "outside_project",
        "-B",
        "build",
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    ]
    for arguments in (configure, ["--build", "build"]):
        result = cmake(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
    job_of_two = {"GATHERD_DIR": job.dir, "GATHERD_WORLD_SIZE": 2, "PATH": "/nowhere"}
    first = job.spawn("build/trainer", env=job_of_two | {"GATHERD_RANK": 0})
    assert os.readlink(f"/proc/{wait_for(job.chief_file)['pid']}/exe") == str(
        prefix / "bin" / "gatherd"
    )
    job.spawn("build/trainer", env=job_of_two | {"GATHERD_RANK": 1}).succeed()
    first.succeed()
    assert first.output == "2\n"


def test_missing_libraries_are_named_by_their_packages():
    hidden = [
        "-DCMAKE_DISABLE_FIND_PACKAGE_spdlog=ON",
        "-DCMAKE_FIND_ROOT_PATH=/nowhere",
        "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY",
    ]
    result = cmake("-S", ROOT, "-B", "build", "-G", "Ninja", *hidden)
    assert result.returncode != 0 and re.search(
        r"apt-get install libspdlog-dev .*libzmq3-dev", result.stderr
    )


def test_the_kubernetes_objects_fit_the_schema_and_keep_the_token_in_a_secret():
    text = (ROOT / "docker" / "kubernetes.yaml").read_text()
    objects = {each["kind"]: each for each in yaml.safe_load_all(text)}
    for each in objects.values():
        kubernetes_validate.validate(each, kubernetes_validate.utils.latest_version(), strict=True)
    [container] = objects["Job"]["spec"]["template"]["spec"]["containers"]
    variables = {variable["name"]: variable for variable in container["env"]}
    assert "secretKeyRef" in variables["GATHERD_TOKEN"]["valueFrom"]
    assert variables["GATHERD_WORLD_SIZE"]["value"] == str(objects["Job"]["spec"]["completions"])


def test_the_compose_services_make_a_job(job, monkeypatch):
    """Their commands and variables, with loopback for the network and this build for the image."""
    services = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]
    monkeypatch.setenv("GATHERD_TOKEN", cli("token").stdout)
    monkeypatch.setenv("PATH", f"{PROGRAM.parent}:{os.environ['PATH']}")
    flags = [
        re.sub(r"tcp://.*", "tcp://127.0.0.1:0", word)
        for word in services.pop("chief")["command"][2:]
    ]
    chief = job.start_chief(*flags)
    for service in services.values():
        variables = {
            name: value for name, value in service["environment"].items() if name != "GATHERD_TOKEN"
        }
        command = [word.replace("$$", "$") for word in service["command"]]
        job.spawn(*command, env=variables | {"GATHERD_ADDRESS": job.chief_file()["address"]})
    chief.succeed()
    assert {row["ranks"] for row in job.rows()} == {
        len(services)
    } and '"metrics":{"loss"' in chief.output


def test_the_systemd_units_command_serves_and_stops_cleanly(job):
    unit = (ROOT / "config" / "gatherd@.service").read_text()
    command = re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1]
    words = shlex.split(
        re.sub(r"tcp://\S+", "tcp://127.0.0.1:0", command.replace("%S/gatherd/%i", str(job.dir)))
    )
    chief = job.spawn(PROGRAM, *words[1:])
    wait_for(job.chief_file)
    chief.terminate()
    chief.succeed()
