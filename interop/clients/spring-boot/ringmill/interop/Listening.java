package ringmill.interop;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.support.Acknowledgment;

/** A Spring Boot application whose listener acknowledges a number of records and no more. */
@SpringBootApplication
public class Listening {
    private record Request(String topic, String group, int count) { }

    private record Taken(int partition, long offset, String value) { }

    private final List<Taken> taken = new ArrayList<>();
    private final CountDownLatch missing;

    Listening(@Value("${interop.count}") int count) {
        missing = new CountDownLatch(count);
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        // Spring logs to standard output, which is for the reply.
        PrintStream replies = System.out;
        System.setOut(System.err);
        Gson json = new Gson();
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Request request = json.fromJson(in.readLine(), Request.class);
        replies.println(json.toJson(Map.of("result", takeAndCommit(args[0], request))));
    }

    private static List<Taken> takeAndCommit(String bootstrap, Request request)
            throws InterruptedException {
        try (var context = SpringApplication.run(
                Listening.class,
                "--interop.topic=" + request.topic(),
                "--interop.count=" + request.count(),
                "--logging.level.root=warn",
                "--spring.main.banner-mode=off",
                "--spring.kafka.bootstrap-servers=" + bootstrap,
                "--spring.kafka.consumer.group-id=" + request.group(),
                "--spring.kafka.consumer.auto-offset-reset=earliest",
                "--spring.kafka.listener.ack-mode=manual_immediate")) {
            Listening listener = context.getBean(Listening.class);
            listener.missing.await();
            return listener.taken;
        }
    }

    @KafkaListener(topics = "${interop.topic}")
    void take(ConsumerRecord<String, String> read, Acknowledgment receipt) {
        if (missing.getCount() > 0) {
            taken.add(new Taken(read.partition(), read.offset(), read.value()));
            receipt.acknowledge();
            missing.countDown();
        }
    }
}
