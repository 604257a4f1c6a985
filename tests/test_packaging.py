"""What is generated is current, and the container files agree."""

import configparser
import json
import re
import shlex
import subprocess
import sys

import boutiques
import pytest
from helpers import REPOSITORY, write
from spython.main.parse.parsers import DockerParser, SingularityParser

from bids_cnn import __version__
from bids_cnn.cli.arguments import read_arguments
from bids_cnn.cli.parser import build_parser
from bids_cnn.formats.models import MODEL_FORMAT
from bids_cnn.formats.results import RESULT_FORMAT
from bids_cnn.formats.scans import RECORD_FORMAT


@pytest.mark.parametrize(
    ("script", "file"),
    [("containers/make_descriptor.py", "containers/boutiques.json"), ("scripts/options_page.py", "docs/options.md")],
)
def test_generated_files_follow_the_parser(script, file):
    assert subprocess.check_output([sys.executable, REPOSITORY / script], text=True) == (REPOSITORY / file).read_text()


def test_the_descriptor_is_valid():
    assert boutiques.bosh(["validate", str(REPOSITORY / "containers/boutiques.json")]) is None


def test_both_images_copy_what_the_install_needs_and_run_the_same_script():
    (singularity,) = SingularityParser(str(REPOSITORY / "singularity.def")).parse().values()
    docker = DockerParser(str(REPOSITORY / "Dockerfile")).parse()
    for recipe in (singularity, docker["build"]):
        assert any("sh /source/containers/install.sh" in line for line in recipe.install)
    needed = {
        "requirements",
        *re.search(r"cp -R (.*?) \"", (REPOSITORY / "containers/install.sh").read_text())[1].split(),
    }
    assert needed <= {line.split()[0] for line in singularity.files}
    assert needed <= {line[1:] for line in (REPOSITORY / ".dockerignore").read_text().split()}
    assert all((REPOSITORY / name).exists() for name in needed)


def test_the_images_launcher_ignores_the_hosts_packages(tmp_path):
    launcher = re.search(r"<<LAUNCHER\n(.*)\nLAUNCHER", (REPOSITORY / "containers/install.sh").read_text(), re.S)[1]
    script = write(tmp_path / "launcher", launcher.replace("$prefix", sys.prefix).replace("\\$", "$"))
    write(tmp_path / "bids_cnn/__init__.py", "raise SystemExit(1)")
    said = subprocess.check_output(
        ["sh", script, "--version"], cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}, text=True
    )
    assert said.startswith("bids-cnn ")


def test_links_in_the_docs_lead_somewhere():
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_descriptor_types_every_file_option_as_a_file():
    inputs = {
        one["id"]: one["type"] for one in json.loads((REPOSITORY / "containers/boutiques.json").read_text())["inputs"]
    }
    assert {inputs[name] for name in ("ratings", "scale", "hypothesis", "bids_filter_file", "use_plugin")} == {"File"}


def test_descriptor_mounts_model_and_region_files(tmp_path):
    descriptor = REPOSITORY / "containers/boutiques.json"
    types = {one["id"]: one["type"] for one in json.loads(descriptor.read_text())["inputs"]}
    assert types["model_file"] == types["region_files"] == "File"
    values = {"bids_dir": "/in", "output_dir": "/out", "level": "group", "region_files": ["/a/mask.nii"]}
    invocation = write(tmp_path / "in.json", values | {"model_file": "/a/my net.py", "model_function": "build"})
    command = boutiques.bosh(["exec", "simulate", str(descriptor), "-i", str(invocation)]).shell_command
    settings = read_arguments(build_parser(), shlex.split(command)[1:])[1]
    assert (settings.model, settings.regions) == (("/a/my net.py:build",), ("/a/mask.nii",))


def test_package_and_images_declare_every_licence():
    configuration = configparser.ConfigParser()
    configuration.read(REPOSITORY / "setup.cfg")
    expression = configuration["metadata"]["license_expression"]
    assert {"MIT", "CC-BY-SA-3.0", "LicenseRef-SBIA", "LicenseRef-McGill"} <= set(expression.split())
    for name in ("Dockerfile", "singularity.def", "docs/licences.md"):
        assert expression in (REPOSITORY / name).read_text(), name
    notices = [path for name in ("NOTICE", "COPYING") for path in REPOSITORY.glob(f"bids_cnn/**/{name}")]
    listed = configuration["metadata"]["license_files"].split()
    assert {path.relative_to(REPOSITORY).as_posix() for path in notices} <= set(listed)


def test_manual_quotes_sbia_terms_in_full():
    def read_words(name):
        return " ".join((REPOSITORY / name).read_text().replace("#", "").split())

    notice = read_words("bids_cnn/preprocessing/anat/data/NOTICE")
    terms = re.search(r"All or portions of this licensed product.*Software from SBIA\.", notice)[0]
    assert terms in read_words("docs/licences.md")


def test_manual_and_citation_give_current_formats_and_version():
    stated = re.search(r"models are at \*\*format (\d+)\*\*", (REPOSITORY / "docs/outputs.md").read_text())[1]
    assert int(stated) == RECORD_FORMAT == RESULT_FORMAT == MODEL_FORMAT
    assert f"\nversion: {__version__}\n" in (REPOSITORY / "CITATION.cff").read_text()
