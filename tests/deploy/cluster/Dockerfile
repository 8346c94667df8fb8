# What a Kubernetes node needs of its system. Kubernetes itself is mounted at /opt/kubernetes.
ARG BASE
FROM ${BASE}
RUN apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \
        catatonit containerd iproute2 iptables mount openssl >/dev/null \
    && apt-get clean
ENV PATH=/opt/kubernetes/bin:/usr/sbin:/usr/bin KUBECONFIG=/run/cluster/admin.conf
