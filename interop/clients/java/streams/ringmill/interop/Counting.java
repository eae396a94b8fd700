package ringmill.interop;

import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/**
 * A Kafka Streams application that counts the keys that end in each digit, and writes out every
 * count on the way. It runs until it is stopped or killed, or fails.
 *
 * <p>Arguments: bootstrap servers, application id, input topic, output topic, state directory,
 * group protocol.
 */
public final class Counting {
    private Counting() { }

    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("application.id", args[1]);
        settings.put("state.dir", args[4]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("replication.factor", 3);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // A cache would merge a digit's counts.
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("repartition.purge.interval.ms", 1000);
        settings.put("group.protocol", args[5]);
        // A successor waits this long for the partitions of an instance that was killed. Under the
        // streams protocol, the broker decides.
        if (args[5].equals("classic")) {
            settings.put("session.timeout.ms", 6000);
            settings.put("heartbeat.interval.ms", 500);
        }

        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream(args[2])
            .groupBy((key, value) -> key.substring(key.length() - 1))
            .count()
            .toStream()
            .mapValues(count -> count.toString())
            .to(args[3]);
        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
