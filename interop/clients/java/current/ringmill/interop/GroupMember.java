package ringmill.interop;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;

/** A subscribed consumer on a thread of its own, which commits what it reads and keeps a diary. */
final class GroupMember implements ConsumerRebalanceListener {
    enum Mode { COMMITTING, READING, STALLED, LEAVING }

    /** The offset is -1 where only the partition matters. */
    record Place(String topic, int partition, long offset) {
        static Place of(TopicPartition partition, long offset) {
            return new Place(partition.topic(), partition.partition(), offset);
        }

        static List<Place> of(Collection<TopicPartition> partitions) {
            return partitions.stream().map(partition -> of(partition, -1)).toList();
        }
    }

    record Event(String member, String kind, List<Place> places, String detail) { }

    private static final long POLL_MS = 50;

    private final Request request;
    private final List<Event> diary;
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final Thread thread;
    private final Map<TopicPartition, OffsetAndMetadata> uncommitted = new HashMap<>();
    private int generation = -1;
    private volatile Mode mode = Mode.COMMITTING;

    private GroupMember(String bootstrap, Request request, List<Event> diary) {
        this.request = request;
        this.diary = diary;
        consumer = Consuming.openInGroup(bootstrap, request);
        thread = new Thread(this::run, request.member());
    }

    /** The members of a group share one diary, so that it tells the order of their events. */
    static GroupMember start(String bootstrap, Request request, List<Event> diary) {
        GroupMember member = new GroupMember(bootstrap, request, diary);
        member.thread.setDaemon(true);
        member.thread.start();
        return member;
    }

    /** Waits for a commit in flight, so that none is noted after commits were turned off. */
    synchronized void switchTo(Mode next) {
        mode = next;
    }

    void leave() throws InterruptedException {
        mode = Mode.LEAVING;
        thread.join();
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        note("assigned", Place.of(partitions), "");
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        commit();
        uncommitted.keySet().removeAll(partitions);
        note("revoked", Place.of(partitions), "");
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        uncommitted.keySet().removeAll(partitions);
        note("lost", Place.of(partitions), "");
    }

    private void run() {
        try (consumer) {
            if (request.pattern() == null) {
                consumer.subscribe(List.of(request.topic()), this);
            } else {
                consumer.subscribe(new SubscriptionPattern(request.pattern()), this);
            }
            while (mode != Mode.LEAVING) {
                if (mode == Mode.STALLED) {
                    stall();
                }
                noteRecords(consumer.poll(Duration.ofMillis(POLL_MS)));
                noteGeneration();
                commit();
            }
        } catch (InterruptedException | RuntimeException e) {
            note("failed", List.of(), e.toString());
        }
    }

    private void stall() throws InterruptedException {
        note("stalled", Place.of(consumer.assignment()), "");
        while (mode == Mode.STALLED) {
            TimeUnit.MILLISECONDS.sleep(POLL_MS);
        }
    }

    private void noteRecords(ConsumerRecords<byte[], byte[]> records) {
        if (records.isEmpty()) {
            return;
        }
        List<Place> places = new ArrayList<>();
        for (var read : records) {
            places.add(new Place(read.topic(), read.partition(), read.offset()));
        }
        note("read", places, "");
        uncommitted.putAll(records.nextOffsets());
    }

    private void noteGeneration() {
        int current = consumer.groupMetadata().generationId();
        if (current != generation) {
            generation = current;
            note("generation", List.of(), Integer.toString(current));
        }
    }

    private synchronized void commit() {
        if (uncommitted.isEmpty() || mode == Mode.READING) {
            return;
        }
        try {
            consumer.commitSync(uncommitted);
        } catch (CommitFailedException | RebalanceInProgressException e) {
            // The next poll rejoins, and what the member then still owns is committed after it.
            note("refused", List.of(), e.toString());
            return;
        }
        List<Place> places = new ArrayList<>();
        uncommitted.forEach((partition, next) -> places.add(Place.of(partition, next.offset())));
        uncommitted.clear();
        note("committed", places, "");
    }

    private void note(String kind, List<Place> places, String detail) {
        synchronized (diary) {
            diary.add(new Event(request.member(), kind, places, detail));
        }
    }
}
