# docker compose -f docker-compose.yml -f docker-compose.cuda.yml up
#
# Needs the NVIDIA Container Toolkit and a driver for CUDA 13. Training stays on the CPU.
services:
  server:
    image: crossrank-server-cuda
    pull_policy: build
    build: { target: server-cuda }
    environment:
      CROSSRANK_WORKERS: ${CROSSRANK_WORKERS:-1}
      CROSSRANK_BATCH_WAIT_MS: ${CROSSRANK_BATCH_WAIT_MS:-}
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
