"""Requirements files and Dockerfiles."""

import pytest

from tests.migration.support import TRAIN, assert_left, assert_ported, findings, migrated, read

BYTEPS = "byteps==0.2.5.post15"


@pytest.mark.parametrize(
    ("name", "template", "entry"),
    [
        ("requirements.txt", "numpy\n{}  # horovod\nhorovod-extras\n", "horovod"),
        ("requirements-gpu.in", "{} ; sys_platform == 'linux'\n", "Horovod[pytorch]>=0.19,<1"),
        ("requirements/gpu.txt", "{}\n", "git+https://github.com/horovod/horovod.git@v0.20.0"),
        ("environment.yml", "dependencies:\n  - pip:\n    - {}\n", "horovod==0.28.1"),
        ("pyproject.toml", '[project]\nkeywords = ["horovod"]\ndependencies = ["{}"]\n', "horovod"),
        ("setup.cfg", "[options]\ninstall_requires =\n    {}\n", "horovod>=0.20"),
        ("setup.py", 'setup(keywords=["horovod"], install_requires=["{}"])\n', "horovod>=0.20"),
        ("setup.py", 'setup(extras_require={{"horovod": ["{}"]}})\n', "horovod"),
        ("install.sh", "python -m pip install --no-cache-dir {} numpy\n", "'horovod[mxnet]'"),
        (
            "Dockerfile",
            "FROM ubuntu\nRUN apt-get update && \\\n  # why\n  pip install {}\n",
            "horovod",
        ),
    ],
)
def test_the_requirement_is_replaced(name, template, entry):
    assert_ported(template.format(entry), template.format(BYTEPS), name)


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("environment.yml", "dependencies:\n  - horovod=0.28\n", 2),
        ("pyproject.toml", '[tool.poetry.dependencies]\nhorovod = "^0.28"\n', 2),
        ("requirements.txt", "horovod==0.28.1 \\\n  --hash=sha256:00\n", 1),
        ("Dockerfile", "FROM horovod/horovod:latest\n", 1),
        ("Dockerfile", "FROM ubuntu\nRUN conda install horovod\n", 2),
    ],
)
def test_other_sources_of_horovod_are_reported(name, text, line):
    assert_left(text, line, "hidden-horovod", name)


def test_both_libraries_are_listed_while_a_file_is_left():
    migrated({"requirements.txt": "horovod\n", "a.py": TRAIN + "hvd.join()\n"})
    assert read("requirements.txt") == f"{BYTEPS}\nhorovod\n"
    migrated({"a.py": TRAIN})
    assert read("requirements.txt") == f"{BYTEPS}\n"


def test_build_switches_are_translated():
    assert_ported(
        "RUN HOROVOD_GPU_OPERATIONS=NCCL HOROVOD_WITH_PYTORCH=1 pip install horovod\n",
        f"RUN BYTEPS_WITH_PYTORCH=1 pip install {BYTEPS}\n",
        "gpu.Dockerfile",
    )


def test_a_command_in_exec_form_gets_a_shell_for_its_variables():
    migrated({"Dockerfile": 'CMD ["horovodrun", "-np", "2", "python", "train.py"]\n'})
    assert read("Dockerfile").startswith('CMD ["sh", "-c", "NVIDIA_VISIBLE_DEVICES=0,1 ')
    assert read("Dockerfile").endswith(' bpslaunch python train.py \\"$@\\"", "sh"]\n')


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Dockerfile", "FROM ubuntu\nCOPY train.py /app/\n"),
        ("setup.py", "import x\nsetup(py_modules=['train'])\n"),
    ],
)
def test_a_list_of_files_that_lacks_the_helper_gets_a_warning(name, text):
    result = migrated({name: text, "train.py": TRAIN + "hvd.barrier()\n"})
    assert (findings(result), result.exit_code) == ([(name, 2, "run-differently")], 0)
