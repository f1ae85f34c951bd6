# Leveret, a Celery worker and Flower: docker compose -f examples/compose.yaml up --build
#
#   dashboard    http://127.0.0.1:15672 (shop, and BROKER_PASSWORD or change-me)
#   Flower       http://127.0.0.1:5555
#   send tasks   docker compose -f examples/compose.yaml exec worker python shop.py

x-shop: &shop
  build:
    context: celery_routing
    dockerfile_inline: |
      FROM python:3.13-slim
      RUN pip install --no-cache-dir celery flower
      WORKDIR /app
      COPY shop.py .
      USER nobody
  environment:
    AMQP_URL: amqp://shop:${BROKER_PASSWORD:-change-me}@broker:5672//
    FLOWER_BROKER_API: http://shop:${BROKER_PASSWORD:-change-me}@broker:15672/api/
  depends_on:
    broker:
      condition: service_healthy

services:
  broker:
    build: ..
    image: leveret
    environment:
      RABBITMQ_DEFAULT_USER: shop
      RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD:-change-me}
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - broker-data:/var/lib/rabbitmq
    healthcheck:
      test: rabbitmq-diagnostics -q ping
      interval: 2s
      timeout: 10s
      retries: 15
    restart: unless-stopped

  worker:
    <<: *shop
    command: celery -A shop worker --task-events --loglevel info

  flower:
    <<: *shop
    command: celery -A shop flower
    ports:
      - 127.0.0.1:5555:5555

volumes:
  broker-data:
