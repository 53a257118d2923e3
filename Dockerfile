# The version in .python-version.
ARG BASE=docker.io/library/python:3.14-slim

FROM $BASE AS system
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates bubblewrap git \
    && apt-get clean && rm -rf /var/lib/apt/lists/*

FROM system AS build
RUN python3 -m pip install --no-cache-dir --target /opt/uv uv
# Names from [project.optional-dependencies] in pyproject.toml.
ARG EXTRAS="anthropic mcp postgres"
ENV UV_PROJECT_ENVIRONMENT=/opt/hubbub UV_PYTHON=/usr/local/bin/python3 UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --frozen --no-dev --no-install-project $(printf -- '--extra %s ' $EXTRAS)
COPY . .
RUN /opt/uv/bin/uv sync --frozen --no-dev --no-editable --inexact

FROM system
RUN useradd --uid 1000 --create-home hubbub && install -d -o hubbub -g hubbub -m 700 /data
COPY --from=build /opt/hubbub /opt/hubbub
COPY deploy/entrypoint deploy/ready /usr/local/bin/
ENV PATH=/opt/hubbub/bin:$PATH HUBBUB_HOME=/data LANG=C.UTF-8
USER 1000:1000
WORKDIR /data
VOLUME /data
EXPOSE 2026
HEALTHCHECK CMD ["ready"]
ENTRYPOINT ["entrypoint"]
CMD ["hubbub", "serve"]
