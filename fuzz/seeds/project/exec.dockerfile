FROM python:3.8
ENV HOROVOD_WITH_PYTORCH=1
RUN pip install \
    horovod
ENTRYPOINT ["horovodrun", "-np", "2", "python", "train.py"]
