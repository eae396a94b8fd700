package ringmill.interop;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.consumer.OffsetAndTimestamp;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.requests.ListOffsetRequest;

/** The calls that 2.3.0 spells differently from the current client. */
final class VersionSpecific {
    private VersionSpecific() { }

    static Future<TopicDescription> describeTopic(AdminClient admin, String topic) {
        return admin.describeTopics(List.of(topic)).values().get(topic);
    }

    static int activeController(AdminClient admin) {
        throw new UnsupportedOperationException("2.3.0 cannot describe the metadata quorum");
    }

    static void sendOffsets(
            Producer<?, ?> producer,
            Consumer<?, ?> consumer,
            String group,
            Map<TopicPartition, OffsetAndMetadata> offsets) {
        producer.sendOffsetsToTransaction(offsets, group);
    }

    static Object executeForGroup(String bootstrap, Request request) {
        throw new UnsupportedOperationException("2.3.0 has no " + request.command());
    }

    /** Asks a consumer, because AdminClient has no listOffsets before 2.5. */
    static List<Position> listOffsets(String bootstrap, String topic, long timestamp) {
        try (var consumer = Consuming.open(bootstrap)) {
            List<TopicPartition> partitions = Consuming.partitions(consumer, topic);
            if (timestamp == ListOffsetRequest.EARLIEST_TIMESTAMP) {
                return untimed(consumer.beginningOffsets(partitions));
            }
            if (timestamp == ListOffsetRequest.LATEST_TIMESTAMP) {
                return untimed(consumer.endOffsets(partitions));
            }
            Map<TopicPartition, Long> query = new HashMap<>();
            partitions.forEach(partition -> query.put(partition, timestamp));
            return consumer.offsetsForTimes(query).entrySet().stream()
                .map(found -> timed(found.getKey().partition(), found.getValue()))
                .toList();
        }
    }

    private static List<Position> untimed(Map<TopicPartition, Long> offsets) {
        return offsets.entrySet().stream()
            .map(found -> new Position(found.getKey().partition(), found.getValue(), -1))
            .toList();
    }

    private static Position timed(int partition, OffsetAndTimestamp found) {
        return found == null
            ? new Position(partition, -1, -1)
            : new Position(partition, found.offset(), found.timestamp());
    }
}
