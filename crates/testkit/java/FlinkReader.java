import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeSet;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.formats.common.TimestampFormat;
import org.apache.flink.formats.json.canal.CanalJsonDeserializationSchema;
import org.apache.flink.formats.json.debezium.DebeziumJsonDeserializationSchema;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.DataType;
import org.apache.flink.types.RowKind;

/** Rebuilds a table (id, total, note, seen) with one of Flink's formats, and prints its rows. Arguments: debezium|canal FILE. */
public final class FlinkReader {
    private FlinkReader() {}

    private static DataType table(DataType seen) {
        return DataTypes.ROW(DataTypes.FIELD("id", DataTypes.INT()), DataTypes.FIELD("total", DataTypes.DECIMAL(12, 2)),
            DataTypes.FIELD("note", DataTypes.STRING()), DataTypes.FIELD("seen", seen));
    }

    public static void main(String[] arguments) throws Exception {
        TypeInformation<RowData> rowType = TypeInformation.of(RowData.class);
        DeserializationSchema<RowData> format = arguments[0].equals("canal")
            ? CanalJsonDeserializationSchema.builder(table(DataTypes.TIMESTAMP(6)), List.of(), rowType).setTimestampFormat(TimestampFormat.SQL).build()
            : new DebeziumJsonDeserializationSchema(table(DataTypes.TIMESTAMP_LTZ(6)), List.of(), rowType, false, false, TimestampFormat.ISO_8601);
        format.open(null);
        List<RowData> changes = new ArrayList<>();
        for (String line : Files.readAllLines(Path.of(arguments[1]))) {
            format.deserialize(line.getBytes(StandardCharsets.UTF_8), new ListCollector<>(changes));
        }
        TreeSet<String> rows = new TreeSet<>();
        for (RowData change : changes) {
            String note = change.isNullAt(2) ? "-" : change.getString(2).toString();
            String row = change.getInt(0) + " " + change.getDecimal(1, 12, 2) + " " + note + " " + change.getTimestamp(3, 6).getMillisecond();
            boolean adds = change.getRowKind() == RowKind.INSERT || change.getRowKind() == RowKind.UPDATE_AFTER;
            if (!(adds ? rows.add(row) : rows.remove(row))) {
                throw new IllegalStateException(change.getRowKind() + " does not fit the table: " + row);
            }
        }
        rows.forEach(System.out::println);
    }
}
