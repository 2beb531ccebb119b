"""The package declares what it imports, and works when it is installed far from the checkout."""

import ast
import re
import sys
import tarfile
import venv
from configparser import ConfigParser
from importlib.metadata import packages_distributions
from zipfile import ZipFile

import pytest
from repository import ROOT, read_modules, run_command


def find_imported_packages(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def parse_project_names(requirements):
    "Return the project names in `requirements`, with their extras: dask[distributed] gives both."
    heads = re.findall(r"^[^<>=;\n]+", requirements, re.MULTILINE)
    return set(re.findall(r"[\w-]+", " ".join(heads).lower().replace("_", "-")))


def test_requirements_match_imports():
    settings = ConfigParser(default_section="")
    settings.read(ROOT / "settings.ini", encoding="utf-8")
    extras = [
        requirements for name, requirements in settings["extras"].items() if name not in ("dev", "bench")
    ]
    required, optional = (
        parse_project_names(settings["DEFAULT"]["requirements"]),
        parse_project_names("\n".join(extras)),
    )
    names = {name for source in read_modules(ROOT).values() for name in find_imported_packages(source)}
    providers = packages_distributions()
    used = parse_project_names(
        "\n".join(providers[name][0] for name in names - {"biomark", *sys.stdlib_module_names})
    )
    assert used - optional == required


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    "Return the sdist, and the wheel that is built from it."
    directory = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "build", "--outdir", directory)
    return next(directory.glob("*.tar.gz")), next(directory.glob("*.whl"))


@pytest.mark.wheel
def test_archives_contain_only_package_and_licences(archives):
    def find_files(*patterns):
        return {path.relative_to(ROOT).as_posix() for pattern in patterns for path in ROOT.glob(pattern)}

    package = find_files("biomark/**/*.py", "biomark/datasets/cohorts/*", "biomark/report/templates/*") | {
        "biomark/py.typed"
    }
    licences = find_files("LICENSE", "CREDITS.md", "licenses/*")
    build_files = {
        "MANIFEST.in",
        "PKG-INFO",
        "README.md",
        "pyproject.toml",
        "settings.ini",
        "setup.cfg",
        "setup.py",
    }
    with tarfile.open(archives[0]) as sdist, ZipFile(archives[1]) as wheel:
        sources = {member.name.partition("/")[2] for member in sdist if member.isfile()}
        installed = wheel.namelist()
    assert {name for name in sources if ".egg-info/" not in name} == package | licences | build_files
    assert {name for name in installed if ".dist-info/" not in name} == package
    assert {name.partition("/licenses/")[2] for name in installed if "/licenses/" in name} == licences


@pytest.mark.wheel
def test_discover_runs_from_wheel(archives, tmp_path, monkeypatch):
    for name in ["PYTHONPATH", "NUMBA_CACHE_DIR"]:
        monkeypatch.delenv(name, raising=False)
    venv.create(tmp_path / "env", symlinks=True, with_pip=True)
    python, biomark = tmp_path / "env/bin/python", tmp_path / "env/bin/biomark"
    run_command(python, "-m", "pip", "install", "--no-compile", archives[1], cwd=tmp_path)

    every_module = """
import importlib.util, pkgutil, biomark
assert not importlib.util.find_spec("nbdev")
for module in pkgutil.walk_packages(biomark.__path__, "biomark."):
    importlib.import_module(module.name)
print(biomark.__file__)
"""
    assert run_command(python, "-c", every_module, cwd=tmp_path).startswith(str(tmp_path))

    # Between them, these reach the embedded cohort, the forest, OR-Tools and the report.
    methods = ["--method", "VarSelRF", "--method", "NCCAUC"]
    assert "Signal was shown" in run_command(biomark, "discover", "--repeats", "1", *methods, cwd=tmp_path)
    assert "image/svg+xml" in (tmp_path / "results/report.html").read_text("utf-8")
