import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.StringReader;
import java.util.Map;
import java.util.Properties;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.cdc.connectors.mysql.source.MySqlSource;
import org.apache.flink.cdc.connectors.mysql.source.MySqlSourceBuilder;
import org.apache.flink.cdc.connectors.mysql.table.StartupOptions;
import org.apache.flink.cdc.debezium.JsonDebeziumDeserializationSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/** Flink CDC in a local cluster with two slots. */
public final class FlinkPeer {
    private static Tally tally;

    private FlinkPeer() {}

    public static void main(String[] arguments) throws Exception {
        tally = new Tally(arguments);
        MySqlSourceBuilder<String> source = MySqlSource.builder();
        source.hostname("127.0.0.1").port(tally.port).username("root").password("").serverId("7710-7719").serverTimeZone("UTC");
        source.databaseList(tally.database).tableList(tally.database + "\\..*").splitSize(32768).fetchSize(8192);
        source.startupOptions(tally.file == null ? StartupOptions.snapshot() : StartupOptions.specificOffset(tally.file, tally.offset));
        source.debeziumProperties(properties("max.batch.size=8192 max.queue.size=32768 poll.interval.ms=10 database.ssl.mode=disabled"));
        source.jdbcProperties(properties("useSSL=false allowPublicKeyRetrieval=true"));
        source.deserializer(new JsonDebeziumDeserializationSchema(false, Map.of("decimal.format", "numeric")));

        Configuration cluster = new Configuration();
        for (String address : "rest.address rest.bind-address jobmanager.bind-host taskmanager.host taskmanager.bind-host".split(" ")) {
            cluster.setString(address, "127.0.0.1");
        }
        properties("rest.bind-port=0 pipeline.object-reuse=true execution.checkpointing.interval=10s restart-strategy.type=none")
            .forEach((name, value) -> cluster.setString(name.toString(), value.toString()));
        StreamExecutionEnvironment job = StreamExecutionEnvironment.createLocalEnvironment(2, cluster);
        job.fromSource(source.build(), WatermarkStrategy.noWatermarks(), "source").filter(FlinkPeer::count).sinkTo(new DiscardingSink<>());
        job.execute();
        Tally.giveUp(new IllegalStateException("rows are missing"));
    }

    private static boolean count(String message) {
        tally.add(message.getBytes(UTF_8), 1);
        return false;
    }

    private static Properties properties(String pairs) throws IOException {
        Properties properties = new Properties();
        properties.load(new StringReader(pairs.replace(' ', '\n')));
        return properties;
    }
}
