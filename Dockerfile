# Any base with glibc, a shell and Python 3.12.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
# cpu, tpu, or gpu for CUDA.
ARG PLATFORM=cpu
COPY . /source
RUN case "$PLATFORM" in \
        cpu) extras=postgres ;; \
        tpu) extras=postgres,tpu ;; \
        gpu) extras=postgres,cuda ;; \
        *) echo "PLATFORM is cpu, tpu or gpu, not '$PLATFORM'." >&2; exit 1 ;; \
    esac \
    && cd /source \
    && python3 -m venv --without-pip /opt/embed/venv \
    && python3 -m pip --python /opt/embed/venv/bin/python install --quiet --no-cache-dir \
        --constraint requirements.txt ".[$extras]" ./client
# Importing the server compiles its Numba kernels, which would otherwise delay every start.
RUN install -D /source/app/cli/with-kernels /opt/embed/bin/tpu-embed \
    && ln -s tpu-embed /opt/embed/bin/python \
    && mkdir /opt/embed/kernels \
    && NUMBA_CACHE_DIR=/opt/embed/kernels /opt/embed/bin/python -c "import app.server" \
    && chmod -R a+rX /opt/embed

FROM ${BASE_IMAGE}
ARG PLATFORM=cpu
COPY --from=build /opt/embed /opt/embed
RUN install -d -o 65532 -g 65532 /data
ENV PATH=/opt/embed/bin:$PATH \
    HOME=/tmp \
    EMBED_HOST=0.0.0.0 \
    EMBED_DATA_DIR=/data \
    EMBED_PLATFORM=$PLATFORM
USER 65532:65532
WORKDIR /data
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["tpu-embed"]
CMD ["serve"]
