"""Usage: download.py REPOSITORY FILE TARGET. Copies one file of a model on Hugging Face."""

import shutil
import sys

from huggingface_hub import hf_hub_download

if __name__ == "__main__":
    repository, file, target = sys.argv[1:]
    shutil.copyfile(hf_hub_download(repository, file), target)
