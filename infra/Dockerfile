# Build from the repository root:
#   docker build -f infra/Dockerfile -t surtitle .
#   docker build -f infra/Dockerfile -t surtitle:cuda --build-arg TORCH=cu130 .
# torch's CUDA wheels include the CUDA libraries, so both images use the same base image.
FROM python:3.14-slim AS build
ARG TORCH=cpu
RUN pip install --no-cache-dir uv && uv venv /opt/surtitle
WORKDIR /source
COPY pyproject.toml constraints.txt ./
ENV VIRTUAL_ENV=/opt/surtitle UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN uv pip install --torch-backend "$TORCH" -c constraints.txt -r pyproject.toml
COPY . .
RUN uv pip install --no-deps .

FROM python:3.14-slim
RUN useradd --uid 10001 --create-home surtitle && install -d -o surtitle /data /cache
COPY --from=build /opt/surtitle /opt/surtitle
ENV PATH=/opt/surtitle/bin:$PATH \
    HF_HOME=/cache/huggingface \
    SURTITLE_CACHE_DIR=/cache \
    SURTITLE_DATA_DIR=/data \
    SURTITLE_HOST=0.0.0.0 \
    SURTITLE_PORT=8000
USER 10001
WORKDIR /data
EXPOSE 8000 5004/udp
HEALTHCHECK --start-period=15m CMD ["python", "-c", "import http.client, os; \
connection = http.client.HTTPConnection('127.0.0.1', int(os.environ['SURTITLE_PORT'])); \
connection.request('GET', '/readyz'); \
raise SystemExit(connection.getresponse().status != 200)"]
ENTRYPOINT ["surtitle"]
CMD ["serve"]
