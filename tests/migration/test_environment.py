"""Python that reads the variables of a launcher."""

import os

import pytest

from tests.migration.support import PORTED, TRAIN, assert_left, assert_ported, migrated, read

IMPORTS = "import os, os as system\nfrom os import environ, getenv\n"
# The second of four ranks on the third of three hosts.
BPSLAUNCH = {
    "DMLC_NUM_WORKER": 3,
    "DMLC_WORKER_ID": 2,
    "BYTEPS_LOCAL_SIZE": 4,
    "BYTEPS_LOCAL_RANK": 1,
}
# What Slurm tells that host's one task.
SRUN = {"SLURM_PROCID": 2, "SLURM_LOCALID": 0, "SLURM_NTASKS": 3, "SLURM_NTASKS_PER_NODE": 1}


@pytest.fixture
def value_of(monkeypatch):
    def evaluate(expression, variables):
        assert migrated({"train.py": f"{TRAIN}{IMPORTS}value = {expression}\n"}).exit_code == 0
        scope = {}
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {name: str(each) for name, each in variables.items()})
            try:
                exec(read("train.py").removeprefix(PORTED), scope)
            except KeyError:
                return KeyError
        return scope["value"]

    return evaluate


@pytest.mark.parametrize(
    ("expression", "launched", "alone"),
    [
        ("10 - int(os.environ['OMPI_COMM_WORLD_RANK'])", 10 - 9, KeyError),
        ('os.environ["HOROVOD_SIZE"]', "12", KeyError),
        ("int(os.environ.get('OMPI_COMM_WORLD_SIZE', (1)))", 12, 1),
        ("os.getenv('PMI_RANK')", "9", None),
        ("os.getenv('PMI_SIZE', default=os.getenv('HOROVOD_SIZE', 'x'))", "12", "x"),
        ("'OMPI_COMM_WORLD_SIZE' not in os.environ", False, True),
        ("'PMIX_RANK' in environ.keys()", True, False),
        ("os.getenv('OMPI_COMM_WORLD_LOCAL_RANK', '0')", "1", "0"),
        ("getenv('PMIX_RANK', 0)", "9", 0),
        ("environ['JSM_NAMESPACE_SIZE']", "12", KeyError),
        ("system.environ.get('MPI_LOCALRANKID')", "1", None),
        ("f\"{environ['HOROVOD_CROSS_RANK']}\"", "2", KeyError),
        ("int(os.environ['SLURM_PROCID'])", 9, KeyError),
        ("[os.environ['SLURM_LOCALID'], os.environ['SLURM_NTASKS']]", ["1", "12"], KeyError),
        ("getenv('SLURM_NTASKS_PER_NODE', getenv('PMI_SIZE', 'x'))", "4", "x"),
        ("'SLURM_PROCID' in os.environ", True, False),
    ],
)
def test_the_launchers_variables_are_worked_out(value_of, expression, launched, alone):
    assert value_of(expression, BPSLAUNCH | SRUN) == launched
    assert value_of(expression, {}) == alone


def test_slurms_variables_still_tell_whether_slurm_is_there(value_of):
    expression = "os.getenv('SLURM_PROCID'), 'SLURM_NTASKS' in os.environ"
    assert value_of(expression, BPSLAUNCH) == (None, False)
    assert value_of(expression, SRUN) == ("2", True)


def test_a_module_that_does_not_import_horovod_is_ported_with_its_program():
    files = {
        "train.py": f"import shard\n{TRAIN}",
        "other.py": "import os\nos.getenv('SLURM_PROCID')",
    }
    migrated(files | {"shard.py": files["other.py"]})
    assert "BYTEPS_LOCAL_RANK" in read("shard.py")
    assert read("other.py") == files["other.py"]


@pytest.mark.parametrize(
    "code",
    [
        "any(name.startswith('OMPI_') for name in os.environ)",
        "os.environ[f'SLURM_{name}']",
        "os.environ['OMPI_COMM_WORLD_' + name]",
        "[os.getenv(name) for name in NAMES + ['SLURM_PROCID']]",
        "os.path.expandvars('log.${PMI_RANK}')",
        "os.environ['SLURM_TASKS_PER_NODE']",
        "os.getenv('LSF_PM_TASKID')",
        "os.environ['OMPI_COMM_WORLD_LOCAL_RANK'] = '0'",
        "settings['PMI_RANK']",
    ],
)
def test_a_read_that_cannot_be_worked_out_is_reported(code):
    assert "bpslaunch does not set" in assert_left(
        f"{TRAIN}import os\n{code}\n", 4, "no-equivalent"
    )


def test_the_variables_of_a_whole_job_and_mpis_settings_stay():
    code = "import os\nos.environ['OMPI_MCA_pml'] = os.getenv('SLURM_JOB_ID', 'LSB_HOSTS')\n"
    assert_ported(TRAIN + code, PORTED + code)
