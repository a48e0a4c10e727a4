# From the repository's root: docker build -f deploy/Dockerfile -t driftknn:0.1.0 .
# It uses no syntax that needs BuildKit, so that Docker without buildx can build it.

# Python 3.11 is the version that constraints.txt was resolved on.
FROM python:3.11.14-slim-bookworm AS base
ENV PATH=/opt/driftknn/bin:$PATH \
    NUMBA_CACHE_DIR=/tmp/kernels \
    XDG_CACHE_HOME=/tmp/cache \
    XDG_CONFIG_HOME=/tmp/config

FROM base AS build
WORKDIR /src
COPY . /src
RUN python -m venv /opt/driftknn \
    && pip install --quiet --only-binary :all: --no-compile --constraint constraints.txt ".[registry]"
# A read-only root cannot keep bytecode, so it is compiled here, once the unused parts are gone.
RUN pip uninstall --quiet --yes pip setuptools \
    && find /opt/driftknn/lib -type d \( -name tests -o -name include \) -prune -exec rm -r {} + \
    && python -m compileall -q -j 0 /opt/driftknn/lib
RUN install -m 755 deploy/entrypoint.sh /opt/driftknn/bin/entrypoint \
    && mkdir /opt/driftknn/kernels \
    && entrypoint python -c "from driftknn.core.warmup import warm_up; warm_up()" \
    && cp --recursive --no-target-directory /tmp/kernels /opt/driftknn/kernels

FROM base
COPY --from=build /opt/driftknn /opt/driftknn
ENV DRIFTKNN_METRICS_HOST=0.0.0.0
USER 10001:10001
# The one place that is written to.
VOLUME /tmp
EXPOSE 9464
ENTRYPOINT ["entrypoint", "driftknn"]
CMD ["worker"]
