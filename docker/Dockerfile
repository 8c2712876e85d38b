# The gatherd program, as a chief by default. From the repository's root:
#
#   docker build -f docker/Dockerfile -t gatherd .
FROM debian:trixie-slim AS build
WORKDIR /src
COPY . /src
RUN scripts/install /opt/gatherd && docker/runtime-packages /opt/gatherd/bin/gatherd >/packages

FROM debian:trixie-slim
COPY --from=build /packages /packages
RUN apt-get update -qq && xargs -a /packages apt-get install -y -qq --no-install-recommends && rm -rf /packages /var/lib/apt/lists/*
RUN useradd --uid 10001 gatherd && install -d -o gatherd /runs
COPY --from=build /opt/gatherd/bin/gatherd /usr/local/bin/gatherd
USER 10001
ENV GATHERD_DIR=/runs/default
VOLUME /runs
EXPOSE 29650
HEALTHCHECK --interval=30s --timeout=10s --start-period=10s CMD gatherd status || exit 1
CMD ["gatherd", "chief", "--bind", "tcp://0.0.0.0:29650", "--stdout"]
