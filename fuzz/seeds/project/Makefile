NP ?= 2
RUN = horovodrun -np $(NP)

train: data
	@$(RUN) python train.py
	horovodrun -np 4 \
	  python train.py $$HOME

install:
	pip install "horovod[pytorch]>=0.20"
