jobs:
  test:
    env:
      HOROVOD_WITH_PYTORCH: 1
    steps:
      - run: pip install horovod
      - run: |
          horovodrun -np 2 python train.py
          echo "${{ github.sha }}"
dependencies:
  - pip:
      - horovod==0.28.1
