package ringmill.interop;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;

/** Joins a group, takes a number of records, commits exactly those, and leaves. */
final class Resuming {
    record Taken(int partition, long offset, String value) { }

    private Resuming() { }

    static List<Taken> take(
            String bootstrap,
            Request request,
            BiConsumer<Consumer<?, ?>, Map<TopicPartition, OffsetAndMetadata>> commit) {
        try (var consumer = Consuming.openInGroup(bootstrap, request)) {
            consumer.subscribe(List.of(request.topic()));
            List<Taken> taken = new ArrayList<>();
            Map<TopicPartition, OffsetAndMetadata> next = new HashMap<>();
            while (taken.size() < request.count()) {
                for (var read : consumer.poll(Duration.ofMillis(100))) {
                    if (taken.size() == request.count()) {
                        break;
                    }
                    String value = read.value() == null
                        ? null : new String(read.value(), StandardCharsets.UTF_8);
                    taken.add(new Taken(read.partition(), read.offset(), value));
                    next.put(
                        new TopicPartition(read.topic(), read.partition()),
                        new OffsetAndMetadata(read.offset() + 1, read.leaderEpoch(), ""));
                }
            }
            commit.accept(consumer, next);
            return taken;
        }
    }
}
