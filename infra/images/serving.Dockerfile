# The service, with no model: it follows the registry in FLAWGATE_REGISTRY. Build it from the repository root.

# Any image with useradd whose python3 is 3.14 and has venv.
ARG BASE=python:3.14-slim-bookworm
FROM ${BASE}

# requirements-cuda.txt makes the image for an NVIDIA GPU.
ARG REQUIREMENTS=requirements.txt

RUN useradd --uid 10001 --no-create-home flawgate && python3 -m venv /opt/flawgate
ENV PATH=/opt/flawgate/bin:$PATH

COPY serving/${REQUIREMENTS} /opt/source/pinned.txt
RUN pip install --no-cache-dir --no-deps --requirement /opt/source/pinned.txt

COPY . /opt/source/
RUN pip install --no-cache-dir --no-deps /opt/source && rm -rf /opt/source

USER 10001
WORKDIR /tmp
ENV HOME=/tmp PYTHONUNBUFFERED=1
EXPOSE 3000
ENTRYPOINT ["python", "-m", "flawgate.serving"]
CMD ["--host", "0.0.0.0", "--port", "3000"]
