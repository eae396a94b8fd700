package ringmill.interop;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads topics through a consumer that belongs to no group. */
final class Consuming {
    private Consuming() { }

    static KafkaConsumer<byte[], byte[]> open(String bootstrap) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", bootstrap,
            "allow.auto.create.topics", false,
            // A wrong OFFSET_OUT_OF_RANGE must fail the check, not move the consumer.
            "auto.offset.reset", "none",
            // Closing waits for the fetch in flight.
            "fetch.max.wait.ms", 50);
        return new KafkaConsumer<>(
            settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    static List<TopicPartition> partitions(KafkaConsumer<?, ?> consumer, String topic) {
        return consumer.partitionsFor(topic).stream()
            .map(info -> new TopicPartition(topic, info.partition()))
            .toList();
    }

    static List<Message> readToEnd(String bootstrap, String topic) {
        try (var consumer = open(bootstrap)) {
            List<TopicPartition> partitions = partitions(consumer, topic);
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            List<Message> messages = new ArrayList<>();
            while (partitions.stream().anyMatch(each -> consumer.position(each) < ends.get(each))) {
                for (var read : consumer.poll(Duration.ofMillis(100))) {
                    messages.add(Message.from(read));
                }
            }
            return messages;
        }
    }
}
