apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: train}
spec:
  slotsPerWorker: 1
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - image: &image trainer
              command: [mpirun]
              args: ["-np", "2", "python", "train.py"]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - image: *image
