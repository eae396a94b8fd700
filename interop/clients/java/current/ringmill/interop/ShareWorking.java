package ringmill.interop;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Members of a share group that work until they are killed. Of each 50 offsets they reject the
 * first, always release the second, release the third once, and accept the others.
 *
 * <p>They append lines to a diary: a kind, the partition, the offset, the delivery count, the
 * verdict, and two times by the host's monotonic clock. The kinds are got, for a fetch; sent, for
 * an acknowledgement; and once that has succeeded, held, for the lock, and confirmed.
 *
 * <p>Arguments: bootstrap servers, group id, topic, number of members, acquire mode, diary.
 */
public final class ShareWorking {
    private static final int CYCLE = 50;

    private final OutputStream diary;
    private final KafkaShareConsumer<String, String> consumer;
    private final long createdAt = System.nanoTime();
    // By partition, when its last two polls with records ended. A fetch may run ahead by one.
    private final Map<Integer, long[]> polls = new HashMap<>();

    private ShareWorking(String[] args, OutputStream diary) {
        this.diary = diary;
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0],
            "group.id", args[1],
            "share.acknowledgement.mode", "explicit",
            "share.acquire.mode", args[4],
            "max.poll.records", 20);
        var text = new StringDeserializer();
        consumer = new KafkaShareConsumer<>(settings, text, text);
        consumer.subscribe(List.of(args[2]));
    }

    public static void main(String[] args) throws IOException {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        OutputStream diary = new FileOutputStream(args[5], true);
        for (int member = 0; member < Integer.parseInt(args[3]); member++) {
            new Thread(() -> new ShareWorking(args, diary).work()).start();
        }
    }

    private void work() {
        while (true) {
            var records = consumer.poll(Duration.ofMillis(500));
            if (records.isEmpty()) {
                continue;
            }
            long gotAt = System.nanoTime();
            for (var partition : records.partitions()) {
                long[] ends = polls.getOrDefault(
                    partition.partition(), new long[] {createdAt, createdAt});
                note("got", records.records(partition), ends[0], gotAt);
                polls.put(partition.partition(), new long[] {ends[1], gotAt});
            }
            records.forEach(each -> consumer.acknowledge(each, verdict(each)));
            long sentAt = System.nanoTime();
            note("sent", records, gotAt, sentAt);
            Map<Integer, Optional<KafkaException>> outcomes = new TreeMap<>();
            consumer.commitSync(Duration.ofSeconds(15))
                .forEach((partition, outcome) -> outcomes.put(partition.partition(), outcome));
            for (var partition : records.partitions()) {
                if (Optional.empty().equals(outcomes.get(partition.partition()))) {
                    note("held", records.records(partition), gotAt, sentAt);
                    note("confirmed", records.records(partition), sentAt, System.nanoTime());
                }
            }
        }
    }

    private static AcknowledgeType verdict(ConsumerRecord<String, String> record) {
        boolean isFirst = record.deliveryCount().orElseThrow() == 1;
        return switch ((int) (record.offset() % CYCLE)) {
            case 0 -> AcknowledgeType.REJECT;
            case 1 -> AcknowledgeType.RELEASE;
            case 2 -> isFirst ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT;
            default -> AcknowledgeType.ACCEPT;
        };
    }

    /** One write, so that the lines of several processes do not mix. */
    private void note(
            String kind, Iterable<ConsumerRecord<String, String>> records, long from, long to) {
        StringBuilder lines = new StringBuilder();
        for (var each : records) {
            List<Object> fields = List.of(
                kind, each.partition(), each.offset(), each.deliveryCount().orElseThrow(),
                verdict(each).name(), from, to);
            fields.forEach(field -> lines.append(field).append(' '));
            lines.append('\n');
        }
        try {
            diary.write(lines.toString().getBytes(StandardCharsets.UTF_8));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
