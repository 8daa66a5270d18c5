#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=4
export HOROVOD_FUSION_THRESHOLD=0 NP=${1:-8}
if [ "$NP" -gt 1 ]; then
    mpirun -np "$NP" -H a:4,b:4 -x PATH -mca pml ob1 \
        python train.py --epochs 3 2>&1 | tee "log.$(date +%s)"
fi
srun python train.py
docker run --gpus all image horovodrun -np 2 bash -c 'python train.py'
