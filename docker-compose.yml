# Temporal on Postgres, its UI, Drover's database, a blob store and any number of workers. See docs/deploying.md.
name: drover

x-postgres: &postgres
  image: postgres:17
  restart: unless-stopped
  shm_size: 256m
  # A worker takes up to 11, and Temporal's services more than the default of 100 between them.
  command: [postgres, -c, max_connections=500]
  healthcheck:
    # Over TCP, because the image's first start runs a temporary server on its socket.
    test: [CMD, pg_isready, --host, 127.0.0.1]
    interval: 2s
    retries: 60

# Temporal has no login, so it serves only those who have this one certificate and its key. It shows the same itself.
x-certificate: &certificate
  - { source: temporal-cert, target: /etc/temporal/tls.crt }
  - { source: temporal-key, target: /etc/temporal/tls.key }

services:
  worker:
    build: .
    scale: 2
    restart: unless-stopped
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than DROVER_DRAIN_TIME, or Docker kills a worker that is still draining.
    stop_grace_period: 70s
    # Model keys, and the variables that DROVER_SHARED_VARIABLES names.
    env_file: [{ path: worker.env, required: false }]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_TLS_SERVER_NAME: temporal
      TEMPORAL_TLS_SERVER_CA_CERT_DATA: ${TEMPORAL_CERT:?set it in .env}
      TEMPORAL_TLS_CLIENT_CERT_DATA: ${TEMPORAL_CERT:?set it in .env}
      TEMPORAL_TLS_CLIENT_KEY_DATA: ${TEMPORAL_KEY:?set it in .env}
      DROVER_DATABASE_URL: postgres://drover:${DROVER_POSTGRES_PASSWORD:?set it in .env}@postgres/drover
      DROVER_BLOBS: s3://drover/blobs
      AWS_ENDPOINT_URL: http://blobs:8333
      AWS_ACCESS_KEY_ID: drover
      AWS_SECRET_ACCESS_KEY: ${DROVER_S3_SECRET:?set it in .env}
      DROVER_DRAIN_TIME: 60s
      DROVER_METRICS_ADDRESS: 0.0.0.0:9464
    networks: [drover]
    depends_on:
      temporal-namespace: { condition: service_completed_successfully }
      postgres: { condition: service_healthy }
      blobs: { condition: service_healthy }

  postgres:
    <<: *postgres
    environment:
      POSTGRES_USER: drover
      POSTGRES_PASSWORD: ${DROVER_POSTGRES_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [drover]

  blobs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only S3 asks for a key, so the other parts listen on the container's loopback. The image would reserve each
    # volume's whole size at once.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.peers=none -master.telemetry=false
      -master.volumePreallocate=false -master.volumeSizeLimitMB=1024 -volume.max=0
      -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: drover
      AWS_SECRET_ACCESS_KEY: ${DROVER_S3_SECRET:?set it in .env}
    healthcheck:
      # It also makes the bucket.
      test:
        - CMD-SHELL
        - >-
          wget -q -O /dev/null http://127.0.0.1:8333/healthz &&
          { echo s3.bucket.list | weed shell -master=127.0.0.1:9333 | grep -qw drover ||
          echo s3.bucket.create -name drover | weed shell -master=127.0.0.1:9333; }
      interval: 10s
      retries: 12
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["blobs:/data"]
    networks: [drover]

  temporal:
    image: temporalio/server:1.30.1
    restart: unless-stopped
    environment:
      DB: postgres12
      POSTGRES_SEEDS: temporal-postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${TEMPORAL_POSTGRES_PASSWORD:?set it in .env}
      BIND_ON_IP: 0.0.0.0
      # Its services are one process. The image would guess an address, and this container has two.
      TEMPORAL_BROADCAST_ADDRESS: 127.0.0.1
      # It can never be changed.
      NUM_HISTORY_SHARDS: 64
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/tuning.yaml
      TEMPORAL_TLS_REQUIRE_CLIENT_AUTH: "true"
      TEMPORAL_TLS_FRONTEND_CERT: /etc/temporal/tls.crt
      TEMPORAL_TLS_FRONTEND_KEY: /etc/temporal/tls.key
      TEMPORAL_TLS_FRONTEND_SERVER_NAME: temporal
      # The image's template wants both.
      TEMPORAL_TLS_CLIENT1_CA_CERT: /etc/temporal/tls.crt
      TEMPORAL_TLS_CLIENT2_CA_CERT: /etc/temporal/tls.crt
      # For its inner services. On Linux every user of the host reaches a container's ports, published or not.
      TEMPORAL_TLS_SERVER_CERT: /etc/temporal/tls.crt
      TEMPORAL_TLS_SERVER_KEY: /etc/temporal/tls.key
      TEMPORAL_TLS_SERVER_CA_CERT: /etc/temporal/tls.crt
      TEMPORAL_TLS_INTERNODE_SERVER_NAME: temporal
    configs:
      - { source: temporal-tuning, target: /etc/temporal/tuning.yaml }
      - { source: temporal-cert, target: /etc/temporal/tls.crt }
      - { source: temporal-key, target: /etc/temporal/tls.key }
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 60
    ports: ["127.0.0.1:7233:7233"]
    networks: [drover, temporal]
    depends_on:
      temporal-schema: { condition: service_completed_successfully }

  temporal-ui:
    image: temporalio/ui:2.34.0
    # It has no login, so it starts only when it is asked for, and changes nothing.
    profiles: [ui]
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DISABLE_WRITE_ACTIONS: "true"
      TEMPORAL_TLS_CA: /etc/temporal/tls.crt
      TEMPORAL_TLS_CERT: /etc/temporal/tls.crt
      TEMPORAL_TLS_KEY: /etc/temporal/tls.key
      TEMPORAL_TLS_SERVER_NAME: temporal
      TEMPORAL_TLS_ENABLE_HOST_VERIFICATION: "true"
    configs: *certificate
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "8080"]
      interval: 5s
      retries: 24
    ports: ["127.0.0.1:8233:8080"]
    # No worker is on this one.
    networks: [temporal]
    depends_on:
      temporal: { condition: service_healthy }

  temporal-postgres:
    <<: *postgres
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: ${TEMPORAL_POSTGRES_PASSWORD:?set it in .env}
    volumes: ["temporal-postgres:/var/lib/postgresql/data"]
    networks: [temporal]

  temporal-schema:
    image: temporalio/admin-tools:1.30.1
    environment:
      SQL_PASSWORD: ${TEMPORAL_POSTGRES_PASSWORD:?set it in .env}
    entrypoint: [sh, -ec]
    command:
      - |
        migrate() {
          tool="temporal-sql-tool --plugin postgres12 --ep temporal-postgres -p 5432 -u temporal --db $$1"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d /etc/temporal/schema/postgresql/v12/$$2/versioned
        }
        migrate temporal temporal
        migrate temporal_visibility visibility
    networks: [temporal]
    depends_on:
      temporal-postgres: { condition: service_healthy }

  temporal-namespace:
    image: temporalio/admin-tools:1.30.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    configs: *certificate
    entrypoint: [sh, -ec]
    # The server opens its port before it serves, and takes some seconds to see a new namespace.
    command:
      - |
        operator() {
          temporal operator "$$@" -n default --tls-server-name temporal --tls-ca-path /etc/temporal/tls.crt \
            --tls-cert-path /etc/temporal/tls.crt --tls-key-path /etc/temporal/tls.key
        }
        for try in $$(seq 60); do
          operator namespace describe || operator namespace create --retention 3d || true
          operator search-attribute create --name DroverTask --type Keyword \
            --name DroverStatus --type Keyword --name DroverRoot --type Keyword && exit 0
          sleep 2
        done
        exit 1
    networks: [temporal]
    depends_on:
      temporal: { condition: service_healthy }

configs:
  temporal-cert:
    content: ${TEMPORAL_CERT:?set it in .env}
  temporal-key:
    content: ${TEMPORAL_KEY:?set it in .env}
  temporal-tuning:
    content: |
      system.enableRingpopTLS: [{ value: true }]
      history.transferProcessorMaxPollRPS: [{ value: 10000 }]
      system.enableActivityEagerExecution: [{ value: true }]
      matching.numTaskqueueReadPartitions: [{ value: 1 }]
      matching.numTaskqueueWritePartitions: [{ value: 1 }]
      matching.longPollExpirationInterval: [{ value: 8s }]

networks:
  drover:
  temporal:

volumes:
  postgres:
  temporal-postgres:
  blobs:
