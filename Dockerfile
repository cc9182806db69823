# The image of `dryrack driver agent`.
FROM python:3.11-slim AS build
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY native /source/native
COPY src /source/src
RUN python -m venv /opt/dryrack && /opt/dryrack/bin/pip install --constraint /source/constraints.txt '/source[nodes]'

FROM python:3.11-slim
COPY --from=build /opt/dryrack /opt/dryrack
ENV PATH=/opt/dryrack/bin:$PATH
ENTRYPOINT ["dryrack"]
