package ringmill.interop;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Opens consumers, and reads topics through one that belongs to no group. */
final class Consuming {
    record Reading(List<Message> messages, Map<Integer, Long> bytesByBroker) { }

    private Consuming() { }

    static KafkaConsumer<byte[], byte[]> open(String bootstrap) {
        return open(bootstrap, Map.of());
    }

    static KafkaConsumer<byte[], byte[]> openInGroup(String bootstrap, Request request) {
        Map<String, String> settings = new HashMap<>(Map.of(
            "group.id", request.group(),
            "enable.auto.commit", "false",
            "auto.offset.reset", "earliest"));
        settings.putAll(request.settings());
        return open(bootstrap, settings);
    }

    private static KafkaConsumer<byte[], byte[]> open(String bootstrap, Map<String, String> extra) {
        Map<String, Object> settings = new HashMap<>(Map.of(
            "bootstrap.servers", bootstrap,
            "allow.auto.create.topics", false,
            // A wrong OFFSET_OUT_OF_RANGE must fail the check, not move the consumer.
            "auto.offset.reset", "none",
            // Closing waits for the fetch in flight.
            "fetch.max.wait.ms", 50));
        settings.putAll(extra);
        return new KafkaConsumer<>(
            settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    static List<TopicPartition> partitions(KafkaConsumer<?, ?> consumer, String topic) {
        return consumer.partitionsFor(topic).stream()
            .map(info -> new TopicPartition(topic, info.partition()))
            .toList();
    }

    static Reading readToEnd(String bootstrap, Request request) {
        try (var consumer = open(bootstrap, request.settings())) {
            List<TopicPartition> partitions = partitions(consumer, request.topic());
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            List<Message> messages = new ArrayList<>();
            while (partitions.stream().anyMatch(each -> consumer.position(each) < ends.get(each))) {
                for (var read : consumer.poll(Duration.ofMillis(100))) {
                    messages.add(Message.from(read));
                }
            }
            return new Reading(messages, bytesByBroker(consumer));
        }
    }

    /** Connections to bootstrap addresses count under negative ids. */
    private static Map<Integer, Long> bytesByBroker(KafkaConsumer<?, ?> consumer) {
        Map<Integer, Long> received = new HashMap<>();
        consumer.metrics().forEach((name, metric) -> {
            String node = name.tags().get("node-id");
            if (node != null && name.name().equals("incoming-byte-total")) {
                int id = Integer.parseInt(node.substring("node-".length()));
                received.put(id, ((Number) metric.metricValue()).longValue());
            }
        });
        return received;
    }
}
