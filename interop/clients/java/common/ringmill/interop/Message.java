package ringmill.interop;

import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;

/** A Kafka record as it travels to and from the harness. */
record Message(
    int partition, long offset, long timestamp, byte[] key, byte[] value, List<Header> headers) {

    record Header(String key, byte[] value) { }

    static Message from(ConsumerRecord<byte[], byte[]> read) {
        List<Header> headers = new ArrayList<>();
        read.headers().forEach(header -> headers.add(new Header(header.key(), header.value())));
        return new Message(
            read.partition(), read.offset(), read.timestamp(), read.key(), read.value(), headers);
    }

    /** A negative partition leaves the choice to the producer. */
    ProducerRecord<byte[], byte[]> to(String topic) {
        Integer chosen = partition < 0 ? null : partition;
        var outgoing = new ProducerRecord<>(topic, chosen, timestamp, key, value);
        headers.forEach(header -> outgoing.headers().add(header.key(), header.value()));
        return outgoing;
    }
}
