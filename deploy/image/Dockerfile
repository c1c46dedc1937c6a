# One image for the server, the gateway, the sidecar and the bundled database. It is also the default sandbox.
# From the repository's root: docker build -f deploy/image/Dockerfile -t stockade .
ARG BASE=debian:bookworm-slim

FROM $BASE AS system
# PostgreSQL's JIT compiler is a third of the image, and no query here gains from it.
RUN mkdir -p /etc/postgresql-common && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.conf \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-confold \
        bind9-dnsutils ca-certificates curl git iproute2 iptables nftables postgresql-15 procps python3 skopeo \
    && rm -rf /var/lib/apt/lists/* /etc/ssl/private/* /usr/lib/*/libLLVM* /usr/lib/*/libz3* \
        /usr/lib/postgresql/*/lib/bitcode /usr/lib/postgresql/*/lib/llvmjit* \
    && find /usr -perm /6000 -type f -exec chmod a-s {} + \
    && useradd --uid 10001 --home-dir /var/lib/stockade --no-create-home stockade

FROM system AS build
ARG PIP_CERT
ARG PIP_CONFIG_FILE
RUN apt-get update && apt-get install -y --no-install-recommends busybox-static gcc libc6-dev python3-seccomp python3-venv
COPY pyproject.toml /source/
RUN python3 -m venv /opt/stockade && python3 -c 'import tomllib; project = tomllib.load(open("/source/pyproject.toml", "rb"))["project"]; \
        print(*project["dependencies"], *project["optional-dependencies"]["cluster"], sep="\n")' >/source/requirements.txt \
    && /opt/stockade/bin/pip install --no-cache-dir -r /source/requirements.txt \
    && /opt/stockade/bin/pip uninstall -y setuptools \
    && find /opt/stockade/lib/*/site-packages/botocore/data -mindepth 1 -maxdepth 1 -type d -exec rm -r {} + \
    && mkdir /opt/libraries && cp -a /opt/stockade /opt/libraries/
COPY README.md LICENSE /source/
COPY src /source/src
COPY deploy/image/helper.c deploy/image/archive.c deploy/image/generate_header.py /source/
RUN mkdir -p /product/usr/local/lib/stockade && cd /source \
    && /opt/stockade/bin/pip install --no-cache-dir --no-deps --root /product . \
    && PYTHONPATH=src python3 generate_header.py >generated.h \
    && gcc -O2 -Wall -Wextra -Werror -static -s -o /product/usr/local/lib/stockade/helper helper.c \
    && gcc -O2 -Wall -Wextra -Werror -static -s -o /product/usr/local/lib/stockade/archive archive.c \
    && cp /bin/busybox /product/usr/local/lib/stockade/

FROM system
COPY --from=build /opt/libraries /opt
COPY --from=build /product /
USER 10001
