"""What an AMQP client sees. Unless a test says otherwise, RabbitMQ 4.2.5 answers the same."""
