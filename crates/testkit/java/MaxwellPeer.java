import static java.nio.charset.StandardCharsets.UTF_8;

import com.zendesk.maxwell.Maxwell;
import com.zendesk.maxwell.MaxwellConfig;
import java.io.PrintStream;
import java.util.stream.Stream;

/** Maxwell, with its quickest producer, which prints each row. */
public final class MaxwellPeer {
    /** Has the compiler make it. */
    static final Class<?> STAND_IN = jdk.nashorn.api.scripting.ScriptObjectMirror.class;

    private MaxwellPeer() {}

    public static void main(String[] arguments) throws Exception {
        Tally tally = new Tally(arguments);
        Stream<String> options = Stream.of(
            "host=127.0.0.1", "port=" + tally.port, "user=root", "producer=stdout", "bootstrapper=none",
            "init_position=%s:%d:0".formatted(tally.file, tally.offset),
            "filter=exclude: *.*, include: %s.*".formatted(tally.database),
            "schema_database=maxwell_" + ProcessHandle.current().pid(),
            // Its own tables must not lengthen the log that is measured.
            "jdbc_options=serverTimezone=UTC&sessionVariables=sql_log_bin=0");
        MaxwellConfig config = new MaxwellConfig(options.map("--"::concat).toArray(String[]::new));
        config.maxwellMysql.password = "";
        System.setOut(new PrintStream(System.err) {
            @Override
            public void println(String row) {
                tally.add(row.getBytes(UTF_8), 1);
            }
        });
        new Maxwell(config).run();
        Tally.giveUp(new IllegalStateException("rows are missing"));
    }
}
