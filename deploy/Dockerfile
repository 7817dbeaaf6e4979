# From the repository's root: docker build -f deploy/Dockerfile -t turnlog .
FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/turnlog UV_PYTHON_DOWNLOADS=never UV_LINK_MODE=copy
# The root is read-only later, so every start would compile everything again.
ENV UV_COMPILE_BYTECODE=1
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --no-install-project
COPY README.md ./
COPY shared shared
COPY services services
RUN uv sync --frozen --no-dev --no-editable

FROM python:3.13-slim
RUN useradd --uid 10001 --no-create-home turnlog
COPY --from=build /opt/turnlog /opt/turnlog
WORKDIR /app
# A copy belongs to root, and would keep the mode that the checkout's umask gave it.
COPY --chmod=644 deploy/snapshots.py /opt/turnlog/snapshots.py
# An image built on this one puts its own app here.
COPY --chmod=644 examples/refunds.py /app/app.py
ENV PATH=/opt/turnlog/bin:$PATH
USER 10001
EXPOSE 8000
CMD ["turnlog", "serve", "app.py", "--host", "0.0.0.0", "--port", "8000"]
