package ringmill.interop;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Sends records through a producer that is idempotent unless the request's settings differ. */
final class Producing {
    private Producing() { }

    static KafkaProducer<byte[], byte[]> open(
            String bootstrap, Map<String, Object> defaults, Request request) {
        Map<String, Object> settings = new HashMap<>(defaults);
        settings.put("bootstrap.servers", bootstrap);
        // The default since 3.0; older clients have to ask.
        settings.put("enable.idempotence", true);
        settings.putAll(request.settings());
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    static List<Position> produce(String bootstrap, Request request)
            throws ExecutionException, InterruptedException {
        Map<String, Object> settings = Map.of("compression.type", request.codec(), "linger.ms", 50);
        try (var producer = open(bootstrap, settings, request)) {
            return send(producer, request);
        }
    }

    static List<Position> send(KafkaProducer<byte[], byte[]> producer, Request request)
            throws ExecutionException, InterruptedException {
        List<Future<RecordMetadata>> sends = new ArrayList<>();
        for (Message message : request.records()) {
            sends.add(producer.send(message.to(request.topic())));
        }
        producer.flush();
        return await(sends);
    }

    static List<Position> await(List<Future<RecordMetadata>> sends)
            throws ExecutionException, InterruptedException {
        List<Position> positions = new ArrayList<>();
        for (Future<RecordMetadata> send : sends) {
            RecordMetadata stored = send.get();
            positions.add(new Position(stored.partition(), stored.offset(), stored.timestamp()));
        }
        return positions;
    }
}
