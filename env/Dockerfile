# The GPU environment as a container. This recipe has not been built. From the repository's root:
#   docker build -f env/Dockerfile -t stepdiff .
#   docker run --rm -it --gpus all --ipc host -v "$PWD:/project" stepdiff
# CUDA's libraries come with torch; the host needs a driver for CUDA 13.
FROM python:3.12-bookworm
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility UV_NO_CACHE=1
RUN pip install --no-cache-dir uv

# First, so that a change to the project does not compile Transformer Engine again.
WORKDIR /stepdiff
COPY env/cpu.txt env/gpu.txt env/gpu.sh env/pip_settings.py env/
COPY requirements.txt .
RUN grep -v '^--editable' requirements.txt | uv pip install --system -r - \
    && env/gpu.sh /usr/local/bin/python

COPY . .
RUN uv pip install --system --no-deps --editable .

# The mounted project takes the runs, the report and the cache. Without it there is no notebook to
# run, so nothing is written that --rm would delete.
WORKDIR /project
CMD ["papermill", "run_all.ipynb", "report.ipynb"]
