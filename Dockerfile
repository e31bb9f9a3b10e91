# docker build --target server .    The targets cpu and gpu also have the trainer.

FROM python:3.11-slim-bookworm AS source
RUN python -m venv /opt/kgserve
ENV PATH=/opt/kgserve/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
# The dependencies are installed before the code is copied, so a code change does not download them again.
COPY install.py pyproject.toml constraints.txt constraints-gpu.txt ./
COPY kgserve/installation.py kgserve/

FROM source AS server-build
RUN python install.py server --only-dependencies
COPY . .
RUN pip install --no-deps .

FROM source AS cpu-build
RUN python install.py cpu --only-dependencies
COPY . .
RUN pip install --no-deps .

FROM source AS gpu-build
RUN python install.py gpu --only-dependencies
COPY . .
RUN pip install --no-deps .

FROM python:3.11-slim-bookworm AS runtime
RUN useradd --uid 10001 --create-home kgserve && install -d -o kgserve -m 700 /data
# Numba compiles for the processor that it runs on, once for each volume.
ENV PATH=/opt/kgserve/bin:$PATH KGSERVE_HOME=/data NUMBA_CACHE_DIR=/data/compiled PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
CMD ["kgserve", "serve", "--host", "0.0.0.0"]

FROM runtime AS server
COPY --from=server-build /opt/kgserve /opt/kgserve

FROM runtime AS gpu
COPY --from=gpu-build /opt/kgserve /opt/kgserve

FROM runtime AS cpu
COPY --from=cpu-build /opt/kgserve /opt/kgserve
