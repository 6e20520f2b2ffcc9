FROM python:3.15-slim

# With the index that PyTorch's installation guide gives for CPUs, the image leaves out gigabytes of CUDA libraries.
ARG PIP_EXTRA_INDEX_URL
COPY pyproject.toml README.md /build/
COPY src /build/src
RUN pip install --no-cache-dir /build && rm -r /build

RUN useradd --uid 10001 --create-home nextitem && install -d -o nextitem /data
USER 10001
WORKDIR /data
ENV NUMBA_CACHE_DIR=/home/nextitem/numba
# Compiles the default model's kernels, which each container would otherwise do before its first answer.
RUN nextitem demo --out /tmp/demo && nextitem train /tmp/demo/clicks.csv --out /tmp/demo/shop.nxt --set epochs=1 \
    && nextitem recommend /tmp/demo/shop.nxt sku-1 && rm -r /tmp/demo

# On this address the server starts only with NEXTITEM_API_KEY or NEXTITEM_NO_AUTH=1.
ENV NEXTITEM_HOST=0.0.0.0 NEXTITEM_PORT=8000
EXPOSE 8000
HEALTHCHECK --start-period=2m CMD python -c "import http.client, os; c = http.client.HTTPConnection('localhost', int(os.environ['NEXTITEM_PORT'])); c.request('GET', '/healthz'); assert c.getresponse().status == 200"
ENTRYPOINT ["nextitem"]
CMD ["serve", "/data/shop.nxt"]
