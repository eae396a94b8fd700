package ringmill.interop;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.requests.ListOffsetsRequest;

/** The calls that the current client spells differently from 2.3.0. */
final class VersionSpecific {
    private VersionSpecific() { }

    static Future<TopicDescription> describeTopic(AdminClient admin, String topic) {
        return admin.describeTopics(List.of(topic)).topicNameValues().get(topic);
    }

    static int activeController(AdminClient admin) throws ExecutionException, InterruptedException {
        return admin.describeMetadataQuorum().quorumInfo().get().leaderId();
    }

    static void sendOffsets(
            Producer<?, ?> producer,
            Consumer<?, ?> consumer,
            String group,
            Map<TopicPartition, OffsetAndMetadata> offsets) {
        producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
    }

    static Object executeForGroup(String bootstrap, Request request)
            throws ExecutionException, InterruptedException {
        return Groups.execute(bootstrap, request);
    }

    static List<Position> listOffsets(String bootstrap, String topic, long timestamp)
            throws ExecutionException, InterruptedException {
        try (AdminClient admin = Administering.open(bootstrap)) {
            Map<TopicPartition, OffsetSpec> query = new HashMap<>();
            for (var info : describeTopic(admin, topic).get().partitions()) {
                query.put(new TopicPartition(topic, info.partition()), spec(timestamp));
            }
            return admin.listOffsets(query).all().get().entrySet().stream()
                .map(found -> new Position(
                    found.getKey().partition(),
                    found.getValue().offset(),
                    found.getValue().timestamp()))
                .toList();
        }
    }

    private static OffsetSpec spec(long timestamp) {
        if (timestamp == ListOffsetsRequest.EARLIEST_TIMESTAMP) {
            return OffsetSpec.earliest();
        }
        if (timestamp == ListOffsetsRequest.LATEST_TIMESTAMP) {
            return OffsetSpec.latest();
        }
        return OffsetSpec.forTimestamp(timestamp);
    }
}
