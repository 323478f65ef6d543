import static java.nio.charset.StandardCharsets.UTF_8;

import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Debezium's engine, tuned as in the tests. With slot:0 as its start, it reads that slot of PostgreSQL. */
public final class DebeziumPeer {
    private DebeziumPeer() {}

    public static void main(String[] arguments) throws IOException {
        Tally tally = new Tally(arguments);
        List<String> settings = new ArrayList<>(List.of("tombstones.on.delete=false", "snapshot.max.threads=2"));
        settings.add("database.port=" + tally.port);
        if (tally.file != null && tally.file.equals("slot")) {
            settings.addAll(List.of("database.dbname=" + tally.database, "slot.name=slot"));
        } else {
            settings.add("database.include.list=" + tally.database);
            settings.addAll(tally.file == null ? List.of() : List.of("start=" + arguments[3]));
        }
        DebeziumEngine.ChangeConsumer<ChangeEvent<String, String>> consumer = (batch, committer) -> {
            batch.forEach(change -> tally.add(change.value().getBytes(UTF_8), 1));
            if (!batch.isEmpty()) {
                committer.markProcessed(batch.get(batch.size() - 1));
            }
            committer.markBatchFinished();
        };
        DebeziumEngine.CompletionCallback ending = (succeeded, message, error) -> Tally.giveUp(new IllegalStateException(message, error));
        DebeziumEngine.create(Json.class).using(Debezium.settings(settings)).using(ending).notifying(consumer).build().run();
    }
}
