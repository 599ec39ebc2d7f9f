# sagabus with the example shop. From the repository's root:
#
#     docker build -f deploy/Dockerfile -t shop:0.1.0 .
# Not the slim image: this one has the C compiler that sagabus is compiled with.
FROM python:3.14 AS build
COPY pyproject.toml constraints.txt hatch_build.py README.md /source/
COPY sagabus /source/sagabus
COPY schemas /source/schemas
COPY consumers /source/consumers
RUN python -m venv /venv && /venv/bin/pip install --no-cache-dir \
    --constraint /source/constraints.txt --build-constraint /source/constraints.txt '/source[monitor]'

FROM python:3.14-slim
COPY --from=build /venv /venv
# Put your own sagas and participants here instead.
COPY schemas /app/schemas
COPY consumers /app/consumers
RUN useradd --uid 10001 sagabus && install -d -o sagabus /var/lib/sagabus
USER 10001
WORKDIR /app
ENV PATH=/venv/bin:$PATH SAGABUS_STATE_DIR=/var/lib/sagabus
VOLUME /var/lib/sagabus
# No shell in between, so that SIGTERM reaches the process and it can hand its partitions over.
ENTRYPOINT ["sagabus"]
CMD ["--help"]
