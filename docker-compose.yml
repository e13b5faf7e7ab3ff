# docker compose up                           serves a model trained on synthetic data
# CROSSRANK_DATA=./clicks docker compose up   trains on that folder's log and config.toml
# CROSSRANK_MODEL=./model docker compose up   serves an existing model directory
#
# docs/deploying.md has the other variables.
name: crossrank

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-crossrank: &crossrank
  <<: *confined
  user: ${CROSSRANK_USER:-10001:10001}
  # The group that may write to a model volume, whoever the user is.
  group_add: ["10001"]

services:
  exporter:
    <<: *crossrank
    build: { context: ., target: exporter }
    network_mode: none
    environment:
      TRAIN_FROM: ${CROSSRANK_DATA:+/data}
      OWN_MODEL: ${CROSSRANK_MODEL:+yes}
    volumes:
      # The synthetic model has a volume to itself, so it never stands in for a real one.
      - ${CROSSRANK_MODEL:-trained${CROSSRANK_DATA:+-on-data}}:/model
      - ${CROSSRANK_DATA:-no-data}:/data:ro

  server:
    <<: *crossrank
    build: { context: ., target: server }
    depends_on:
      exporter: { condition: service_completed_successfully }
    environment:
      CROSSRANK_API_KEY: ${CROSSRANK_API_KEY:-}
      CROSSRANK_PRECISION: ${CROSSRANK_PRECISION:-}
      CROSSRANK_WORKERS: ${CROSSRANK_WORKERS:-}
      # As with the model, events that were sent to the synthetic one are kept apart.
      CROSSRANK_FEEDBACK: /feedback/events${CROSSRANK_DATA:+-on-data}${CROSSRANK_MODEL:+-own}
      CROSSRANK_REQUEST_LOG: ${CROSSRANK_LOG_REQUESTS:+/feedback/requests}
    volumes:
      - ${CROSSRANK_MODEL:-trained${CROSSRANK_DATA:+-on-data}}:/model:ro
      - feedback:/feedback
    read_only: true
    tmpfs: ["/tmp:mode=1777"]
    ports: ["127.0.0.1:${CROSSRANK_PORT:-8000}:8000"]
    restart: unless-stopped
    # The drain, then up to 25 seconds for the requests in hand.
    stop_grace_period: 30s

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    depends_on: [server]
    restart: unless-stopped

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.1.1
    environment:
      # Anyone on this host may look. There is no account, and so no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/crossrank.json
      # Each of these would call out to the internet.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  trained:
  trained-on-data:
  no-data:
  feedback:
  prometheus:
