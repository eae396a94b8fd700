package ringmill.interop;

import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.ConnectorTransactionBoundaries;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/**
 * A connector that writes the numbers below {@code count} to {@code topic}, and commits after each
 * hundred. With a count of 250, a transaction of fifty stays open.
 */
public final class NumberSource extends SourceConnector {
    private static final Map<String, String> PARTITION = Map.of("source", "numbers");

    private Map<String, String> settings;

    public NumberSource() { }

    @Override
    public String version() {
        return "1";
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef();
    }

    @Override
    public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> given) {
        return ExactlyOnceSupport.SUPPORTED;
    }

    @Override
    public ConnectorTransactionBoundaries canDefineTransactionBoundaries(Map<String, String> all) {
        return ConnectorTransactionBoundaries.SUPPORTED;
    }

    @Override
    public void start(Map<String, String> given) {
        settings = given;
    }

    @Override
    public void stop() { }

    @Override
    public Class<? extends Task> taskClass() {
        return Writer.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int most) {
        return List.of(settings);
    }

    /** Resumes at the offset that Connect has committed. */
    public static final class Writer extends SourceTask {
        private String topic;
        private long next;
        private long count;

        public Writer() { }

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> given) {
            topic = given.get("topic");
            count = Long.parseLong(given.get("count"));
            Map<String, Object> stored = context.offsetStorageReader().offset(PARTITION);
            next = stored == null ? 0 : (Long) stored.get("next");
        }

        @Override
        public void stop() { }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            if (next >= count) {
                Thread.sleep(50);
                return null;
            }
            String value = Long.toString(next++);
            Map<String, Long> offset = Map.of("next", next);
            var record = new SourceRecord(PARTITION, offset, topic, Schema.STRING_SCHEMA, value);
            if (next % 100 == 0) {
                context.transactionContext().commitTransaction(record);
            }
            return List.of(record);
        }
    }
}
