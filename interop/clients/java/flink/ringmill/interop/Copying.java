package ringmill.interop;

import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.JobManagerOptions;
import org.apache.flink.configuration.RestOptions;
import org.apache.flink.configuration.RestartStrategyOptions;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * A Flink job that copies values with the exactly-once sink, until it is killed. It fails once, on
 * the given value, and so also recovers from a checkpoint.
 *
 * <p>Arguments: bootstrap servers, group, input topic, output topic, value to fail on.
 */
public final class Copying {
    // All tasks run in this JVM.
    private static volatile boolean hasFailed;

    private Copying() { }

    public static void main(String[] args) throws Exception {
        Configuration settings = new Configuration()
            .set(RestOptions.ADDRESS, "127.0.0.1")
            .set(RestOptions.BIND_ADDRESS, "127.0.0.1")
            .set(JobManagerOptions.BIND_HOST, "127.0.0.1")
            .set(TaskManagerOptions.BIND_HOST, "127.0.0.1")
            .set(RestartStrategyOptions.RESTART_STRATEGY, "fixed-delay")
            .set(RestartStrategyOptions.RESTART_STRATEGY_FIXED_DELAY_ATTEMPTS, 10)
            .set(RestartStrategyOptions.RESTART_STRATEGY_FIXED_DELAY_DELAY, Duration.ofMillis(200));
        var flink = StreamExecutionEnvironment.createLocalEnvironment(2, settings);
        flink.enableCheckpointing(300);

        KafkaSource<String> source = KafkaSource.<String>builder()
            .setBootstrapServers(args[0])
            .setGroupId(args[1])
            .setTopics(args[2])
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setValueOnlyDeserializer(new SimpleStringSchema())
            .build();
        KafkaSink<String> sink = KafkaSink.<String>builder()
            .setBootstrapServers(args[0])
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix(args[1])
            // Flink's hour is more than a broker allows by default.
            .setProperty("transaction.timeout.ms", "120000")
            .setRecordSerializer(KafkaRecordSerializationSchema.<String>builder()
                .setTopic(args[3])
                .setValueSerializationSchema(new SimpleStringSchema())
                .build())
            .build();
        String fatal = args[4];
        flink.fromSource(source, WatermarkStrategy.noWatermarks(), "input")
            .map(value -> failOnce(value, fatal))
            .sinkTo(sink);
        flink.execute();
    }

    private static String failOnce(String value, String fatal) {
        if (value.equals(fatal) && !hasFailed) {
            hasFailed = true;
            throw new IllegalStateException("the planned failure");
        }
        return value;
    }
}
