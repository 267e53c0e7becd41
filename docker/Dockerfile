# Any Debian-like image with Python 3.11 or later and its venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS environment
ENV PATH=/opt/fedmed/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/fedmed

FROM environment AS source
WORKDIR /source
COPY . .
RUN pip wheel --no-deps --wheel-dir /wheel . \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        > requirements.txt

FROM environment
# These gigabytes are installed again only when the dependencies or their versions change.
COPY --from=source /source/requirements.txt /source/requirements.lock /opt/fedmed/
RUN pip install --requirement /opt/fedmed/requirements.txt --constraint /opt/fedmed/requirements.lock

COPY --from=source /wheel /opt/fedmed/wheel
RUN pip install --no-deps /opt/fedmed/wheel/*.whl \
    && useradd --uid 1000 fedmed \
    && install --directory --mode 1777 /weights /data

# With those two folders open to all, and HOME and USER set so, the image runs
# under any user id and with a read-only root.
ENV HOME=/tmp USER=fedmed HF_HOME=/weights
USER 1000:1000
WORKDIR /data
CMD ["fedmed", "--help"]
