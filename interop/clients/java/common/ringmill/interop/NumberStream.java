package ringmill.interop;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;

/** One producer that sends the keys 0, 1, 2, ... in the background until it is told to finish. */
final class NumberStream {
    /** Enough to keep every request slot busy, while little piles up when the broker is down. */
    private static final int MAX_UNACKNOWLEDGED = 500;

    private final Semaphore window = new Semaphore(MAX_UNACKNOWLEDGED);
    private final AtomicInteger acknowledged = new AtomicInteger();
    private final AtomicReference<Exception> failure = new AtomicReference<>();
    private final FutureTask<List<Position>> sending;
    private volatile boolean finishing;
    private volatile int pauseMs;

    private NumberStream(String bootstrap, Request request) {
        sending = new FutureTask<>(() -> sendUntilFinished(bootstrap, request));
    }

    static NumberStream start(String bootstrap, Request request) {
        NumberStream stream = new NumberStream(bootstrap, request);
        Thread thread = new Thread(stream.sending, "number-stream");
        thread.setDaemon(true);
        thread.start();
        return stream;
    }

    /** Sets the pause after each send, which at first is none. */
    void pace(int milliseconds) {
        pauseMs = milliseconds;
    }

    int countAcknowledged() throws ExecutionException {
        if (failure.get() != null) {
            throw new ExecutionException(failure.get());
        }
        return acknowledged.get();
    }

    /** Waits for the sends in flight. Element n is where the broker said that it put key n. */
    List<Position> finish() throws ExecutionException, InterruptedException {
        finishing = true;
        return sending.get();
    }

    private List<Position> sendUntilFinished(String bootstrap, Request request)
            throws ExecutionException, InterruptedException {
        Map<String, Object> settings = Map.of(
            "max.in.flight.requests.per.connection", request.maxInFlight(),
            // Small batches put several of one partition in flight at the moment of a crash.
            "batch.size", 1024,
            "linger.ms", 0,
            "reconnect.backoff.max.ms", 200);
        try (var producer = Producing.open(bootstrap, settings, request)) {
            List<Future<RecordMetadata>> sends = new ArrayList<>();
            for (int number = 0; !finishing; number++) {
                window.acquire();
                byte[] key = Integer.toString(number).getBytes(StandardCharsets.US_ASCII);
                int partition = number % request.partitions();
                var outgoing = new ProducerRecord<>(request.topic(), partition, key, value(number));
                sends.add(producer.send(outgoing, (stored, error) -> settle(error)));
                TimeUnit.MILLISECONDS.sleep(pauseMs);
            }
            return Producing.await(sends);
        }
    }

    /** The number and a space, repeated: mostly a short value, now and then a long one. */
    private static byte[] value(int number) {
        int repeats = number % 101 == 0 ? 5000 : 10;
        return (number + " ").repeat(repeats).getBytes(StandardCharsets.US_ASCII);
    }

    private void settle(Exception error) {
        if (error == null) {
            acknowledged.incrementAndGet();
        } else {
            failure.compareAndSet(null, error);
        }
        window.release();
    }
}
