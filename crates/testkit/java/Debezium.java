import static java.nio.charset.StandardCharsets.UTF_8;

import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.BufferedOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.ObjectOutputStream;
import java.io.PrintStream;
import java.io.StringReader;
import java.util.HashMap;
import java.util.List;
import java.util.Properties;

/**
 * Runs Debezium's engine in the working folder until it has written COUNT records to OUTPUT, each as its key, a tab
 * and its value. Then it saves its offset.
 * Arguments: OUTPUT COUNT, then settings as NAME=VALUE. With start=FILE:POS it begins there, and copies nothing.
 * With slot.name=NAME it reads PostgreSQL, through the publication "peer".
 */
public final class Debezium {
    private static final String USUAL = """
        name=peer
        topic.prefix=peer
        connector.class=io.debezium.connector.mysql.MySqlConnector
        database.hostname=127.0.0.1
        database.user=root
        database.password=
        database.server.id=7701
        database.ssl.mode=disabled
        driver.connectionTimeZone=UTC
        offset.storage.file.filename=offsets
        schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
        schema.history.internal.file.filename=history
        schema.history.internal.store.only.captured.databases.ddl=true
        include.schema.changes=false
        extended.headers.enabled=false
        statistics.metrics.enabled=false
        converter.schemas.enable=false
        decimal.handling.mode=string
        max.batch.size=8192
        max.queue.size=32768
        poll.interval.ms=10
        record.processing.threads=2
        errors.max.retries=0
        """;

    private static final String POSTGRES = """
        connector.class=io.debezium.connector.postgresql.PostgresConnector
        database.user=postgres
        database.sslmode=disable
        plugin.name=pgoutput
        publication.name=peer
        publication.autocreate.mode=disabled
        snapshot.mode=no_data
        """;

    private static DebeziumEngine<ChangeEvent<String, String>> engine;
    private static PrintStream output;
    private static long missing;

    private Debezium() {}

    public static void main(String[] arguments) throws IOException {
        output = new PrintStream(new BufferedOutputStream(new FileOutputStream(arguments[0]), 1 << 16), false, UTF_8);
        missing = Long.parseLong(arguments[1]);
        Properties settings = settings(List.of(arguments).subList(2, arguments.length));
        engine = DebeziumEngine.create(Json.class).using(settings).using(Debezium::end).notifying(Debezium::take).build();
        engine.run();
    }

    static Properties settings(List<String> pairs) throws IOException {
        Properties settings = new Properties();
        boolean isPostgres = pairs.stream().anyMatch(pair -> pair.startsWith("slot.name="));
        settings.load(new StringReader((isPostgres ? USUAL.replaceAll("(?m)^driver.*\n", "") + POSTGRES : USUAL) + String.join("\n", pairs)));
        if (settings.remove("start") instanceof String start) {
            settings.setProperty("snapshot.mode", "recovery");
            seedOffset(start.split(":"));
        }
        return settings;
    }

    private static void take(List<ChangeEvent<String, String>> batch, DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> committer)
            throws InterruptedException {
        if (batch.isEmpty()) {
            return;
        }
        for (ChangeEvent<String, String> change : batch) {
            output.writeBytes((change.key() + "\t" + change.value() + "\n").getBytes(UTF_8));
        }
        committer.markProcessed(batch.get(batch.size() - 1));
        committer.markBatchFinished();
        missing -= batch.size();
        output.flush();
        if (missing <= 0) {
            new Thread(Debezium::close).start();
        }
    }

    private static void close() {
        try {
            engine.close();
        } catch (IOException error) {
            end(false, "cannot close", error);
        }
    }

    private static void end(boolean succeeded, String message, Throwable error) {
        System.err.println(message + " " + error);
        Runtime.getRuntime().halt(succeeded ? 0 : 1);
    }

    /** No setting names a start, so this writes the offset file as an earlier run would have. */
    private static void seedOffset(String[] start) throws IOException {
        HashMap<byte[], byte[]> offsets = new HashMap<>();
        offsets.put("[\"peer\",{\"server\":\"peer\"}]".getBytes(UTF_8), "{\"file\":\"%s\",\"pos\":%s}".formatted(start[0], start[1]).getBytes(UTF_8));
        try (ObjectOutputStream file = new ObjectOutputStream(new FileOutputStream("offsets"))) {
            file.writeObject(offsets);
        }
    }
}
