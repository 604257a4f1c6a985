# docker build -t bids-cnn .
# docker build -t bids-cnn:gpu --build-arg VARIANT=gpu .
# BASE may be any image with Python 3.14 and its venv module.
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS build
ARG VARIANT=cpu
COPY . /source
RUN sh /source/containers/install.sh "${VARIANT}"

FROM ${BASE}
COPY --from=build /opt/bids-cnn /opt/bids-cnn
LABEL org.opencontainers.image.title="bids-cnn"
LABEL org.opencontainers.image.licenses="MIT AND CC-BY-SA-3.0 AND LicenseRef-SBIA AND LicenseRef-McGill"
# Scratch files stay out of the output directory, and a volume is writable under --read-only.
VOLUME /tmp
ENV PATH=/opt/bids-cnn/bin:$PATH LANG=C.UTF-8
ENTRYPOINT ["/opt/bids-cnn/bin/bids-cnn"]
