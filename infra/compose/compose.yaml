# MinIO, Label Studio, PostgreSQL and the service on one machine. Copy example.env to .env and fill it in:
# no password has a default.
name: flawgate

services:
  minio:
    # A maintained fork of the MinIO server, with the same variables and disk format.
    image: ${MINIO_IMAGE:-pgsty/silo:RELEASE.2026-11-12T00-00-00Z}
    command: server /data
    environment:
      MINIO_ROOT_USER: ${MINIO_ROOT_USER:?}
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports:
      - ${LISTEN_ADDRESS:-127.0.0.1}:9000:9000
    volumes:
      - minio:/data
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 10s
    restart: unless-stopped

  label-studio:
    image: ${LABEL_STUDIO_IMAGE:-heartexlabs/label-studio:1.23.2}
    environment:
      LABEL_STUDIO_USERNAME: ${LABEL_STUDIO_USERNAME:?}
      LABEL_STUDIO_PASSWORD: ${LABEL_STUDIO_PASSWORD:?}
      # Otherwise anyone who reaches it can sign up, and see every project.
      DISABLE_SIGNUP_WITHOUT_LINK: "true"
      COLLECT_ANALYTICS: "false"
      LATEST_VERSION_CHECK: "false"
      SENTRY_DSN: ""
      FRONTEND_SENTRY_DSN: ""
    ports:
      - ${LISTEN_ADDRESS:-127.0.0.1}:8080:8080
    volumes:
      - label-studio:/label-studio/data
    restart: unless-stopped

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:18}
    environment:
      POSTGRES_USER: flawgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    ports:
      # Always on loopback: its only user is a superuser.
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, flawgate]
      interval: 10s
    restart: unless-stopped

  service:
    image: localhost/flawgate-serving:0.2.0
    build:
      context: ../..
      dockerfile: infra/images/serving.Dockerfile
    environment:
      FLAWGATE_REGISTRY: ${FLAWGATE_REGISTRY:?}
      FLAWGATE_API_KEY: ${FLAWGATE_API_KEY:?}
      FLAWGATE_CAPTURE_STORE: ${FLAWGATE_CAPTURE_STORE:-}
      FLAWGATE_LOG_URL: ${SERVICE_LOG_URL:-postgresql://flawgate@postgres/flawgate}
      FLAWGATE_LOG_RETENTION_DAYS: ${FLAWGATE_LOG_RETENTION_DAYS:-}
      FLAWGATE_LOG_MAX_IMAGE_MB: ${FLAWGATE_LOG_MAX_IMAGE_MB:-}
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_ACCESS_KEY_ID: ${SERVICE_ACCESS_KEY:?}
      AWS_SECRET_ACCESS_KEY: ${SERVICE_SECRET_KEY:?}
    ports:
      - ${LISTEN_ADDRESS:-127.0.0.1}:3000:3000
    depends_on:
      minio:
        condition: service_healthy
      # The service inspects without its database. This makes it stop first, so that it can flush its rows.
      postgres:
        condition: service_started
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3000/readyz')"]
      interval: 30s
      start_period: 2m
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # It exits while the registry has no champion, and is started again until there is one.
    restart: unless-stopped

volumes:
  minio:
  label-studio:
  postgres:
