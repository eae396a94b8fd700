package ringmill.interop;

import java.util.List;
import java.util.Map;

/** A command from the harness. Each command fills in only the fields that it needs. */
record Request(
    String command,
    String topic,
    int partitions,
    short replicas,
    Map<Integer, List<Integer>> assignment,
    Map<String, String> settings,
    String codec,
    List<Message> records,
    long timestamp,
    int maxInFlight,
    int pauseMs,
    String group,
    String member,
    String pattern,
    String mode,
    int count,
    String producer) {

    Request {
        replicas = replicas == 0 ? 1 : replicas;
        settings = settings == null ? Map.of() : settings;
    }
}
