package ringmill.interop;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonDeserializer;
import com.google.gson.JsonPrimitive;
import com.google.gson.JsonSerializer;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.Consumer;

/** Answers each line of JSON on standard input with one line, so one JVM serves all checks. */
public final class Main {
    private record Reply(Object result, String error) { }

    private static final JsonSerializer<byte[]> TO_BASE64 = (bytes, type, context) ->
        new JsonPrimitive(Base64.getEncoder().encodeToString(bytes));
    private static final JsonDeserializer<byte[]> FROM_BASE64 = (json, type, context) ->
        Base64.getDecoder().decode(json.getAsString());
    private static final Gson JSON = new GsonBuilder()
        .serializeNulls()
        .registerTypeAdapter(byte[].class, TO_BASE64)
        .registerTypeAdapter(byte[].class, FROM_BASE64)
        .create();

    private final String bootstrap;
    private NumberStream stream;

    private Main(String bootstrap) {
        this.bootstrap = bootstrap;
    }

    public static void main(String[] args) throws IOException {
        Main client = new Main(args[0]);
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line = in.readLine(); line != null; line = in.readLine()) {
            out.println(JSON.toJson(client.reply(JSON.fromJson(line, Request.class))));
        }
    }

    private Reply reply(Request request) {
        try {
            return new Reply(execute(request), null);
        } catch (ExecutionException e) {
            return new Reply(null, e.getCause().toString());
        } catch (InterruptedException | RuntimeException e) {
            e.printStackTrace();
            // A producer wraps an error that an earlier record of the same call has met.
            return new Reply(null, e.getCause() == null ? e.toString() : e + " " + e.getCause());
        }
    }

    private Object execute(Request request) throws ExecutionException, InterruptedException {
        return switch (request.command()) {
            case "produce" -> Producing.produce(bootstrap, request);
            case "consume" -> Consuming.readToEnd(bootstrap, request).messages();
            case "consume_and_measure" -> Consuming.readToEnd(bootstrap, request);
            case "take_and_commit" -> Resuming.take(bootstrap, request, Consumer::commitSync);
            case "list_offsets" ->
                VersionSpecific.listOffsets(bootstrap, request.topic(), request.timestamp());
            case "start_stream" -> {
                stream = NumberStream.start(bootstrap, request);
                yield null;
            }
            case "pace_stream" -> {
                stream.pace(request.pauseMs());
                yield null;
            }
            case "count_acknowledged" -> stream.countAcknowledged();
            case "finish_stream" -> stream.finish();
            default -> delegate(request);
        };
    }

    private Object delegate(Request request) throws ExecutionException, InterruptedException {
        if (request.producer() != null) {
            return Transacting.execute(bootstrap, request);
        }
        return request.group() == null
            ? Administering.execute(bootstrap, request)
            : VersionSpecific.executeForGroup(bootstrap, request);
    }
}
