"""Each way of installing gives the whole product, outside the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import distributions

import pytest

from nunchi_actors import kinds
from tests.support.needs import ROOT, need

AGENT = """
[[agents]]
id = "vigil"
transport = { kind = "stdio" }
participant = { kind = "command", argv = ["echo", '{"kind": "message", "text": "hello"}'] }
"""
HOST = """
import actors, supervisors, nunchi_actors
from nunchi_actors.actors import host
print(actors.OWNER, supervisors.OWNER, nunchi_actors.open_runtime.__name__, host.__file__)
"""
pytestmark = pytest.mark.xdist_group("packaging")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The tracked files as a repository, its sdist, and the wheel that is built from the sdist."""
    need(shutil.which("git") and (ROOT / ".git").exists(), "this is not a git checkout")
    clone = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "-z", cwd=ROOT).split("\0")[:-1]:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name, follow_symlinks=False)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *arguments, cwd=clone)
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, clone)
    return {
        "wheel": next(dist.glob("*.whl")),
        "sdist": next(dist.glob("*.tar.gz")),
        "git": f"git+{clone.as_uri()}",
    }


@pytest.mark.slow
def test_the_wheel_registers_the_built_in_kinds(sources):
    [package] = distributions(path=[str(sources["wheel"])])
    for registry in kinds.REGISTRIES:
        points = package.entry_points.select(group=registry.group)
        assert {point.name: point.value for point in points} == registry.built_in


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_one_top_level_name(sources):
    names = {
        name for name in zipfile.ZipFile(sources["wheel"]).namelist() if "dist-info" not in name
    }
    tracked = run("git", "ls-files", "actors", "supervisors", "nunchi_actors", cwd=ROOT).split()
    files = [name for name in tracked if not (ROOT / name).is_symlink()]
    assert names == {f"nunchi_actors/{name.removeprefix('nunchi_actors/')}" for name in files}
    assert "nunchi_actors/py.typed" in names


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
@pytest.mark.slow
def test_it_runs_beside_a_host_with_its_own_actors_module(sources, source, tmp_path):
    target = tmp_path / "installed"
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", target, sources[source])
    for name in ("actors", "supervisors"):
        (tmp_path / f"{name}.py").write_text("OWNER = 'host'")
    (tmp_path / "nunchi.toml").write_text(AGENT)
    # Without `site`, the editable install of the checkout is out of reach.
    path = f"{tmp_path}:{target}:{sysconfig.get_path('purelib')}"
    options = {
        "cwd": tmp_path,
        "env": {"PYTHONPATH": path, "HOME": str(tmp_path), "PATH": "/bin:/usr/bin"},
    }
    said = run(sys.executable, "-S", "-c", HOST, **options).split()
    assert said == ["host", "host", "open_runtime", str(target / "nunchi_actors/actors/host.py")]
    question = json.dumps({"author": "zoe", "text": "vigil, are you there?"})
    answer = run(sys.executable, "-S", target / "bin/nunchi-trio", "run", input=question, **options)
    assert json.loads(answer)["text"] == "hello"
