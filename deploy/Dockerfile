# From the repository's root: docker build -f deploy/Dockerfile -t hinstream .
FROM python:3.14-slim AS build
COPY . /source
RUN python -m venv /opt/hinstream \
    && /opt/hinstream/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.14-slim
RUN useradd --uid 10001 --create-home hinstream && install --directory --owner hinstream /data /var/cache/hinstream
COPY --from=build /opt/hinstream /opt/hinstream
COPY deploy/compile-kernels /usr/local/bin/
# numba's cache is valid for one CPU model only, unless it is built for a generic one.
ENV PATH=/opt/hinstream/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/hinstream \
    NUMBA_CPU_NAME=generic \
    HINSTREAM_DIR=/data/network \
    HINSTREAM_HOST=0.0.0.0
USER 10001
WORKDIR /data
RUN compile-kernels
VOLUME /data
EXPOSE 6066
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/healthz', timeout=10)"]
ENTRYPOINT ["hinstream"]
CMD ["serve"]
