package ringmill.interop;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.DescribeClusterResult;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.config.ConfigResource;

/** The commands that go through AdminClient. */
final class Administering {
    private record Cluster(String id, int controller, Map<Integer, String> brokers) { }

    private record Partition(int partition, int leader, List<Integer> replicas, List<Integer> isr) {
    }

    private record Setting(String value, String source) { }

    private Administering() { }

    static AdminClient open(String bootstrap) {
        return AdminClient.create(Map.<String, Object>of("bootstrap.servers", bootstrap));
    }

    static Object execute(String bootstrap, Request request)
            throws ExecutionException, InterruptedException {
        String topic = request.topic();
        try (AdminClient admin = open(bootstrap)) {
            return switch (request.command()) {
                case "create_topic" -> {
                    NewTopic created = request.assignment() == null
                        ? new NewTopic(topic, request.partitions(), request.replicas())
                        : new NewTopic(topic, request.assignment());
                    created.configs(request.settings());
                    yield admin.createTopics(List.of(created)).all().get();
                }
                case "create_partitions" -> {
                    NewPartitions total = NewPartitions.increaseTo(request.partitions());
                    yield admin.createPartitions(Map.of(topic, total)).all().get();
                }
                case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
                case "list_topics" -> admin.listTopics().names().get();
                case "describe_topic" -> describeTopic(admin, topic);
                case "describe_configs" -> describeConfigs(admin, topic);
                case "describe_cluster" -> describeCluster(admin);
                case "active_controller" -> VersionSpecific.activeController(admin);
                default -> throw new IllegalArgumentException("no command " + request.command());
            };
        }
    }

    private static List<Partition> describeTopic(AdminClient admin, String topic)
            throws ExecutionException, InterruptedException {
        return VersionSpecific.describeTopic(admin, topic).get().partitions().stream()
            .map(info -> new Partition(
                info.partition(),
                info.leader() == null ? -1 : info.leader().id(),
                info.replicas().stream().map(Node::id).toList(),
                info.isr().stream().map(Node::id).toList()))
            .toList();
    }

    private static Map<String, Setting> describeConfigs(AdminClient admin, String topic)
            throws ExecutionException, InterruptedException {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var described = admin.describeConfigs(List.of(resource)).all().get().get(resource);
        Map<String, Setting> settings = new TreeMap<>();
        for (ConfigEntry entry : described.entries()) {
            settings.put(entry.name(), new Setting(entry.value(), entry.source().name()));
        }
        return settings;
    }

    private static Cluster describeCluster(AdminClient admin)
            throws ExecutionException, InterruptedException {
        DescribeClusterResult cluster = admin.describeCluster();
        Map<Integer, String> brokers = new TreeMap<>();
        for (Node node : cluster.nodes().get()) {
            brokers.put(node.id(), node.host() + ":" + node.port());
        }
        return new Cluster(cluster.clusterId().get(), cluster.controller().get().id(), brokers);
    }
}
