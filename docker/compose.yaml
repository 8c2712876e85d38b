# A chief and two workers, whose trainer is a loop in the shell. Give the workers your own image.
#
#   GATHERD_TOKEN=$(gatherd token) docker compose -f docker/compose.yaml up --build
name: gatherd

x-token: &token
  GATHERD_TOKEN: ${GATHERD_TOKEN:?make one with gatherd token}

x-job: &job
  <<: *token
  GATHERD_ADDRESS: tcp://chief:29650
  GATHERD_WORLD_SIZE: 2

x-worker: &worker
  image: gatherd
  pull_policy: never
  depends_on: [chief]
  healthcheck: {disable: true}
  command:
    - sh
    - -c
    - |
      for step in $$(seq 20); do
        printf '{"step":%d,"metrics":{"loss":%d}}\n' $$step $$((20 - step + GATHERD_RANK))
        sleep 0.05
      done | gatherd worker

services:
  chief:
    build: {context: .., dockerfile: docker/Dockerfile}
    image: gatherd
    command: [gatherd, chief, --bind, "tcp://0.0.0.0:29650", --stdout, --exit-when-done]
    environment: *token
    restart: on-failure
    volumes: ["runs:/runs"]
  worker-0:
    <<: *worker
    environment: {<<: *job, GATHERD_RANK: 0}
  worker-1:
    <<: *worker
    environment: {<<: *job, GATHERD_RANK: 1}

volumes:
  runs:
