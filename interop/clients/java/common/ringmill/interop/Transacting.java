package ringmill.interop;

import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.KafkaProducer;

/** The commands for transactional producers, which live from one command to the next. */
final class Transacting {
    private static final Map<String, KafkaProducer<byte[], byte[]>> PRODUCERS = new HashMap<>();

    private Transacting() { }

    static Object execute(String bootstrap, Request request)
            throws ExecutionException, InterruptedException {
        var producer = PRODUCERS.computeIfAbsent(
            request.producer(), name -> Producing.open(bootstrap, Map.of(), request));
        switch (request.command()) {
            case "init" -> producer.initTransactions();
            case "begin" -> producer.beginTransaction();
            case "send" -> Producing.send(producer, request);
            case "take" -> {
                return Resuming.take(bootstrap, request, (consumer, offsets) ->
                    VersionSpecific.sendOffsets(producer, consumer, request.group(), offsets));
            }
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            case "close" -> PRODUCERS.remove(request.producer()).close(Duration.ZERO);
            default -> throw new IllegalArgumentException("no command " + request.command());
        }
        return null;
    }
}
