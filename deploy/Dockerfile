# One image with the four executables and the Arrow module. Build it from the root of the repository:
#   docker build -f deploy/Dockerfile -t gradbus .
ARG BASE=debian:12-slim

FROM ${BASE} AS toolchain
COPY scripts/common.sh /src/scripts/
RUN bash -ec 'source /src/scripts/common.sh; install_packages "${build_packages[@]}" python3-pip; \
    apt-get clean'

FROM toolchain AS build
ARG OPTIMIZATION=3
COPY . /src
RUN /src/scripts/arrow \
    && meson setup /build /src -Darrow=enabled -Ddebug=false -Doptimization=${OPTIMIZATION} \
    && ninja -C /build bin/gradbus bin/gradbus-merger bin/gradbus-shard bin/gradbus-worker \
        formats/arrow/gradbus-arrow.so \
    && mkdir /out \
    && find /build/bin -maxdepth 1 -type f -exec install -s -t /out {} + \
    && meson install -C /build --no-rebuild --quiet --tags arrow --destdir /module
# The packages that hold the libraries they link, whose names differ from one release to the next.
RUN objdump -p /out/* | awk '$1 == "NEEDED" { print "*/" $2 }' | xargs dpkg-query --search >/owners \
    && grep -v '^diversion' /owners | cut -d: -f1 | sort -u >/packages
# These are loaded when a network, a Parquet file, an archive or a URL first needs them.
RUN echo libopenblas0-pthread libstdc++6 libarchive13 libcurl4 ca-certificates >>/packages

FROM ${BASE}
COPY --from=build /packages /usr/share/gradbus/packages
# The copies of a merger need etcd, and its certificate needs openssl.
RUN apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive xargs -a /usr/share/gradbus/packages \
        apt-get -qq install --no-install-recommends etcd-client etcd-server openssl >/dev/null \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-log-init --home-dir /data gradbus \
    && install -d -o gradbus -g gradbus /data /keys /worker-key /etcd-key
COPY deploy/image/ /usr/local/bin/
COPY --from=build /module/usr/local/lib/gradbus/ /usr/local/lib/gradbus/
COPY --from=build /out/ /usr/local/bin/
USER 10001:10001
CMD ["gradbus", "--help"]
