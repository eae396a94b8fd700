"""Drives a broker, Kafka's clients and Kafka's tools as separate processes."""
