# The gateway. Build it from the repository's root:
#   docker build -f collector-config/Dockerfile -t tracekeep .
FROM python:3.12-slim AS build
RUN pip install --no-cache-dir 'uv>=0.14,<0.15'
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/tracekeep uv sync --frozen --no-default-groups --no-editable \
    --extra gateway --compile-bytecode --python /usr/local/bin/python

FROM python:3.12-slim
COPY --from=build /opt/tracekeep /opt/tracekeep
RUN useradd --uid 10001 --no-create-home tracekeep \
    && install --directory --owner tracekeep --mode 700 /var/lib/tracekeep
ENV PATH=/opt/tracekeep/bin:$PATH \
    TRACEKEEP_HOME=/var/lib/tracekeep \
    TRACEKEEP_CONFIG=/etc/tracekeep.yaml
USER 10001
# The outbox. With no TRACEKEEP_KEY, a random key is made here at the first start.
VOLUME /var/lib/tracekeep
ENTRYPOINT ["tracekeep"]
CMD ["serve"]
