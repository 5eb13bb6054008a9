# The image of every Kubeflow step. PyTorch's wheels include their CUDA libraries, so this one image
# trains on a CPU or on an NVIDIA GPU. Build it from the repository's root.

# Any Debian or Ubuntu image whose python3 is 3.14 and has venv.
ARG BASE=python:3.14-slim-bookworm
FROM ${BASE}

RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates git \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home flawgate \
 && python3 -m venv /opt/flawgate
ENV PATH=/opt/flawgate/bin:$PATH

# The libraries have their own layer, which a change to the code does not invalidate.
COPY pyproject.toml requirements.lock /opt/source/
RUN cd /opt/source \
 && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > direct.txt \
 && pip install --no-cache-dir --requirement direct.txt --constraint requirements.lock

COPY . /opt/source/
RUN pip install --no-cache-dir --no-deps /opt/source && rm -rf /opt/source

USER 10001
WORKDIR /home/flawgate
ENV HOME=/home/flawgate HF_HOME=/home/flawgate/huggingface PYTHONUNBUFFERED=1 GIT_TERMINAL_PROMPT=0
CMD ["flawgate", "--help"]
