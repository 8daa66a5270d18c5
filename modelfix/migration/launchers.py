"""The programs that start ranks, and the environment variables that tell a process its rank."""

import re
from typing import Literal

# A target's launcher can take the place of these.
MPI_LAUNCHERS = r"horovodrun|orterun|mpi(?:run|exec)(?:\.(?:hydra|openmpi|mpich))?"
# These start each rank themselves. Only a plain srun can be ported.
DIRECT_LAUNCHERS = (
    r"srun|jsrun|aprun|ibrun|lrun|blaunch|runjob|pbsdsh|prterun|oshrun|smddprun|mpirun_rsh"
    r"|mpiexec[._]mpt|flux(?= +(?:mini +)?(?:run|submit)\b)"
)
HOROVOD_LAUNCHERS = r"horovodrun|horovod\.runner(?:\.launch)?|launch\.horovod"
ANY_LAUNCHER = re.compile(
    r"(?:(?<![\w-])|(?<=\\n))"
    rf"({DIRECT_LAUNCHERS}|{MPI_LAUNCHERS}|{HOROVOD_LAUNCHERS})(?![\w/-]|\.\w)"
)

Place = Literal["rank", "size", "local rank", "local size", "host", "hosts"]
_NAMES: dict[Place, str] = {
    "rank": "{}_RANK PMI_RANK PMI_ID PMIX_RANK SLURM_PROCID",
    "size": "{}_SIZE PMI_SIZE SLURM_NTASKS SLURM_NPROCS",
    "local rank": "{}_LOCAL_RANK OMPI_COMM_WORLD_NODE_RANK MPI_LOCALRANKID PMI_LOCAL_RANK "
    "SLURM_LOCALID",
    "local size": "{}_LOCAL_SIZE MPI_LOCALNRANKS PMI_LOCAL_SIZE SLURM_NTASKS_PER_NODE",
    "host": "HOROVOD_CROSS_RANK",
    "hosts": "HOROVOD_CROSS_SIZE",
}
PLACES: dict[str, Place] = {
    name.format(family): place
    for place, names in _NAMES.items()
    for name in names.split()
    for family in ("OMPI_COMM_WORLD", "MV2_COMM_WORLD", "HOROVOD", "JSM_NAMESPACE")
}
# Every variable that is gone after the port, or has another value. Those of a whole job stay.
VARIABLE = re.compile(
    rf"\b(?:{'|'.join(PLACES)}|(?:OMPI|PMIX?|JSM|MV2_COMM_WORLD|PALS|FLUX_TASK|LSF_PM)_\w*"
    r"|ALPS_APP_PE|MP_CHILD|MPIRUN_(?:RANK|NPROCS)|HOROVOD_(?:HOSTNAME|CONTROLLER|GLOO_RENDEZ\w+)"
    r"|SLURM_(?:TASKS_PER_NODE|GTIDS|TASK_PID|STEP_?\w+|SRUN_COMM_\w+|LAUNCH_NODE_IPADDR))\b"
)
# These name the file of a whole job's hosts. Kubernetes' MPI operator sets them.
HOST_FILE_VARIABLE = r"OMPI_MCA_orte_default_hostfile|(?:I_MPI_)?HYDRA_HOST_FILE"
# In a batch script itself, these describe the allocation, which the port does not change.
OF_THE_ALLOCATION = re.compile(r"SLURM_(NTASKS|NPROCS|N?TASKS_PER_NODE)")


def is_horovods(launcher: str) -> bool:
    """Return whether the launcher starts nothing but Horovod programs."""
    return "horovod" in launcher
