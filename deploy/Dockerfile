# One image for the scheduler, the agent and the pool. From the root of the checkout:
#   docker build -f deploy/Dockerfile -t rateio:0.1.0 .
#   docker build -f deploy/Dockerfile -t rateio:0.1.0 --build-arg VARIANT=cpu .
# The first can use cards, and neither needs one to build.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl
ARG VARIANT=cuda
# The program finds its libraries by this path, so they keep it in the image.
ENV RATEIO_CACHE=/opt/rateio
WORKDIR /source
COPY . .
# For `rateio --version`: --build-arg RATEIO_COMMIT=$(scripts/commit.sh)
ARG RATEIO_COMMIT
RUN --mount=type=cache,target=/opt/rateio,sharing=locked deploy/stage-image.sh "$VARIANT" /image

FROM ${BASE}
COPY --from=build /image/ /
RUN useradd --uid 65532 --user-group --create-home --home-dir /var/lib/rateio rateio
# NVIDIA's runtime brings in the driver, NVML and MPS, and some clouds mount them in
# /usr/local/nvidia. NVIDIA_VISIBLE_DEVICES stays unset, so a container has only what it is given.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=/usr/local/bin:/usr/bin:/bin:/usr/local/nvidia/bin
USER 65532:65532
WORKDIR /var/lib/rateio
EXPOSE 8000 8001 8002
ENTRYPOINT ["rateio"]
CMD ["--help"]
