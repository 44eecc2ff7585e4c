import pytest

from patcher.errors import CannotRun
from patcher.targets import cache
from tests.targets.image.images import SITE, SYSTEM_PATH, Symlink, installed

VENV = "opt/venv/lib/python3.12/site-packages"
CUDA = {"usr/local/cuda/lib64/libcudart.so": b"\0"}
ON_PATH = [f"PATH=/opt/venv/bin:{SYSTEM_PATH}"]
CHECKOUT = {"src/vllm/__init__.py": "__version__ = '3.0'\n"}


@pytest.mark.parametrize(
    "site",
    [
        SITE,
        VENV,
        "usr/local/lib/python3.12/site-packages",
        "usr/lib/python3/dist-packages",
        "opt/conda/envs/serve/lib/python3.11/site-packages",
        "opt/app-root/lib64/python3.12/site-packages",
        "home/me/.local/lib/python3.12/site-packages",
    ],
)
def test_the_only_install_is_found_wherever_a_python_has_it(image, site):
    assert image(installed("1.0", site=site), CUDA).version("vllm") == "1.0"


@pytest.mark.parametrize(
    ("pointer", "process"),
    [
        ({f"{SITE}/easy-install.pth": "/src\r\n"}, {}),
        ({f"{SITE}/__editable___vllm_finder.py": "MAPPING = {'vllm': '/src/vllm'}\n"}, {}),
        ({f"{SITE}/vllm": Symlink("/src/vllm")}, {}),
        ({}, {"Env": ["PYTHONPATH=/src/:"]}),
        ({}, {"Env": ["PYTHONPATH=."], "WorkingDir": "/src"}),
    ],
    ids=["pth", "finder", "link", "PYTHONPATH", "relative PYTHONPATH"],
)
def test_an_editable_install_is_followed_to_its_checkout(image, pointer, process):
    assert image(CHECKOUT, pointer | CUDA, **process).version("vllm") == "3.0"


def test_a_checkout_on_pythonpath_hides_an_install_in_a_higher_layer(image):
    assert image(CHECKOUT, installed("1.0"), Env=["PYTHONPATH=/src"]).version("vllm") == "3.0"


def test_a_checkout_that_nothing_points_to_must_be_named(image):
    with pytest.raises(CannotRun, match=r"has no vLLM.*vllm==VERSION.*git\+URL@REF.*#FOLDER"):
        image(CHECKOUT)
    assert image(CHECKOUT, folder="#/src").version("vllm") == "3.0"
    assert image(CHECKOUT, folder="#/src/vllm/").version("vllm") == "3.0"
    with pytest.raises(CannotRun, match="no vLLM under /other"):
        image(installed("1.0"), folder="#/other")


@pytest.mark.parametrize(
    "process", [{"Env": ON_PATH}, {"Entrypoint": ["/opt/venv/bin/python", "-m", "vllm"]}]
)
def test_of_two_installs_the_one_that_the_image_starts_is_taken(image, capsys, process):
    target = image(installed("2.0", site=VENV), installed("1.0"), **process)

    assert target.version("vllm") == "2.0"
    assert f"another vLLM in /{SITE}/vllm. Its Python imports the one in /{VENV}/vllm" in (
        capsys.readouterr().err
    )


@pytest.mark.parametrize(
    "other",
    [VENV, "usr/local/lib/python3.10/dist-packages", "usr/local/lib/python3.12/site-packages"],
)
def test_two_installs_with_nothing_to_choose_by_are_both_named(image, other):
    layer = installed("1.0") | installed("2.0", site=other)

    with pytest.raises(CannotRun, match="more than one vLLM") as error:
        image(layer)

    assert f"  /{SITE}/vllm\n" in str(error.value)
    assert f"  /{other}/vllm\n" in str(error.value)
    assert image(layer, folder=f"#/{other}/vllm").version("vllm") == "2.0"
    assert image(layer, folder=f"#/{SITE}").version("vllm") == "1.0"


def test_a_venv_has_the_systems_packages_only_if_it_inherits_them(image):
    layers = installed("0.2", name="flashinfer"), installed("1.0", site=VENV)
    inherits = {"opt/venv/pyvenv.cfg": "include-system-site-packages = true\n"}

    assert image(*layers, Env=ON_PATH).version("flashinfer") is None
    assert image(*layers, inherits, Env=ON_PATH).version("flashinfer") == "0.2"
    assert image(inherits, *layers, Env=ON_PATH).version("flashinfer") == "0.2"


def test_layers_are_read_only_down_to_the_packages_that_are_asked_for(image):
    target = image(CUDA, installed("0.2", name="flashinfer"), installed("1.0"), {"extra": ""})
    assert target.files("vllm") == ["vllm/__init__.py", "vllm/core.py"]
    assert len(cache.items()) == 2

    assert target.read("flashinfer/core.py") == b"VERSION = '0.2'\n"
    assert len(cache.items()) == 3

    assert target.files("absent") == []
    assert len(cache.items()) == 4


def test_an_upper_layer_that_has_part_of_an_install_does_not_end_the_search(image):
    whole = installed("1.0", {"vllm/worker.py": "low"})
    part = {path: content for path, content in whole.items() if "worker" not in path}

    assert image(CUDA, whole, part).read("vllm/worker.py") == b"low"
    assert len(cache.items()) == 2


def test_a_package_that_was_patched_below_vllm_is_seen_if_a_patch_names_it(image):
    lower = installed("0.2", {"flashinfer/_patcher/patched.txt": ""}, name="flashinfer")

    target = image(lower, installed("1.0"), other_packages=("flashinfer",))

    assert target.patched_packages() == ["vllm", "flashinfer"]


def test_a_top_level_module_is_found_below_vllms_layer(image):
    target = image(CUDA, {f"{SITE}/sitecustomize.py": "low"}, installed("1.0"))

    assert target.read("sitecustomize.py") == b"low"
    assert len(cache.items()) == 2
    assert target.read("absent.pth") is None


def test_a_package_with_no_record_counts_as_fetched_once_every_layer_is(image):
    target = image(CUDA, installed("1.0") | {f"{SITE}/copied/__init__.py": ""})
    assert not target.has_fetched("copied")

    target.files("absent")
    assert target.has_fetched("copied")


def test_path_does_not_choose_a_venv_when_the_command_names_the_systems_python(image):
    layers = installed("1.0"), installed("2.0", site=VENV)
    with pytest.raises(CannotRun, match="Found more than one vLLM"):
        image(*layers, Env=ON_PATH, Entrypoint=["/usr/bin/python3", "-m", "vllm"])


@pytest.mark.parametrize(
    ("command", "is_doubted"),
    [
        (["python3", "-m", "vllm.a"], True),
        (["sh", "-c", "python -u -m a"], True),
        (["vllm"], False),
    ],
)
def test_a_checkout_that_python_m_would_import_is_a_doubt(image, command, is_doubted):
    layers = {"work/vllm/__init__.py": ""}, installed("1.0")
    settings = {"WorkingDir": "/work", "Entrypoint": command}

    assert bool(image(*layers, **settings).doubts()) == is_doubted
    assert not image(*layers, folder="#/work", **settings).doubts()
