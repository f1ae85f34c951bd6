# Two nodes on one PostgreSQL: docker compose -f examples/cluster.yaml up --build
#
#   clients      amqp://shop:change-me@127.0.0.1:5672// and the same at port 5673
#   dashboard    http://127.0.0.1:15672 and :15673 (shop, and BROKER_PASSWORD or change-me)
#   the nodes    docker compose -f examples/cluster.yaml exec one leveret cluster status
#
# To outlive a machine, run each node on its own, and give PostgreSQL a synchronous replica.

name: leveret-cluster

x-node: &node
  build: ..
  environment:
    LEVERET_CLUSTER: postgresql://leveret@postgres/leveret
    PGPASSWORD: ${DATABASE_PASSWORD:-change-me}
    RABBITMQ_DEFAULT_USER: shop
    RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD:-change-me}
  depends_on:
    - postgres
  restart: unless-stopped

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: leveret
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:-change-me}
    volumes:
      - database:/var/lib/postgresql/data
    restart: unless-stopped

  one:
    <<: *node
    hostname: one
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672

  two:
    <<: *node
    hostname: two
    ports:
      - 127.0.0.1:5673:5672
      - 127.0.0.1:15673:15672

volumes:
  database:
