package ringmill.interop;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.common.config.ConfigResource;
import ringmill.interop.GroupMember.Event;
import ringmill.interop.GroupMember.Place;

/** The commands that run a group's members in this JVM, and ask the broker about a group. */
final class Groups {
    private record Name(String group, String member) { }

    private record Member(String client, List<Place> places) { }

    private record Description(
        String type, String state, String assignor, int coordinator, List<Member> members) { }

    private static final Map<Name, GroupMember> MEMBERS = new HashMap<>();
    private static final Map<String, List<Event>> DIARIES = new HashMap<>();

    private Groups() { }

    static Object execute(String bootstrap, Request request)
            throws ExecutionException, InterruptedException {
        Name name = new Name(request.group(), request.member());
        List<Event> diary = DIARIES.computeIfAbsent(request.group(), group -> new ArrayList<>());
        return switch (request.command()) {
            case "join_group" -> {
                MEMBERS.put(name, GroupMember.start(bootstrap, request, diary));
                yield null;
            }
            case "switch_member" -> {
                MEMBERS.get(name).switchTo(GroupMember.Mode.valueOf(request.mode()));
                yield null;
            }
            case "leave_group" -> {
                MEMBERS.remove(name).leave();
                yield null;
            }
            case "take_events" -> takeAll(diary);
            case "configure_group" -> configure(bootstrap, request);
            case "describe_group" -> describe(bootstrap, request.group());
            case "committed_offsets" -> committed(bootstrap, request.group());
            default -> throw new IllegalArgumentException("no command " + request.command());
        };
    }

    private static List<Event> takeAll(List<Event> diary) {
        synchronized (diary) {
            List<Event> events = List.copyOf(diary);
            diary.clear();
            return events;
        }
    }

    private static Void configure(String bootstrap, Request request)
            throws ExecutionException, InterruptedException {
        var group = new ConfigResource(ConfigResource.Type.GROUP, request.group());
        List<AlterConfigOp> edits = request.settings().entrySet().stream()
            .map(each -> new ConfigEntry(each.getKey(), each.getValue()))
            .map(entry -> new AlterConfigOp(entry, AlterConfigOp.OpType.SET))
            .toList();
        try (AdminClient admin = Administering.open(bootstrap)) {
            return admin.incrementalAlterConfigs(Map.of(group, edits)).all().get();
        }
    }

    private static Description describe(String bootstrap, String id)
            throws ExecutionException, InterruptedException {
        try (AdminClient admin = Administering.open(bootstrap)) {
            var group = admin.describeConsumerGroups(List.of(id)).describedGroups().get(id).get();
            List<Member> members = group.members().stream()
                .map(each -> new Member(
                    each.clientId(), Place.of(each.assignment().topicPartitions())))
                .toList();
            return new Description(
                group.type().toString(),
                group.groupState().toString(),
                group.partitionAssignor(),
                group.coordinator().id(),
                members);
        }
    }

    private static List<Place> committed(String bootstrap, String id)
            throws ExecutionException, InterruptedException {
        try (AdminClient admin = Administering.open(bootstrap)) {
            var offsets = admin.listConsumerGroupOffsets(id).partitionsToOffsetAndMetadata().get();
            return offsets.entrySet().stream()
                .map(each -> Place.of(each.getKey(), each.getValue().offset()))
                .toList();
        }
    }
}
