"""AMQP connections and channels."""
