import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.NamespaceDescriptor;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;

/**
 * Does to a table what its user would. Arguments: NAMESPACE:TABLE, then steps, each one of
 * create, keep-deletes, drop, compact, print, "put ROW COLUMN VALUE" and "delete ROW". The family is d.
 */
public final class HBaseClient {
    private static final byte[] FAMILY = {'d'};

    private HBaseClient() {}

    public static void main(String[] arguments) throws IOException, InterruptedException {
        TableName name = TableName.valueOf(arguments[0]);
        try (Connection connection = ConnectionFactory.createConnection(HBaseConfiguration.create());
                Admin admin = connection.getAdmin();
                Table table = connection.getTable(name)) {
            for (int place = 1; place < arguments.length; place++) {
                step(admin, table, arguments[place].split(" "));
            }
        }
    }

    private static void step(Admin admin, Table table, String[] words) throws IOException, InterruptedException {
        TableName name = table.getName();
        ColumnFamilyDescriptorBuilder family = ColumnFamilyDescriptorBuilder.newBuilder(FAMILY);
        switch (words[0]) {
            case "create" -> {
                admin.createNamespace(NamespaceDescriptor.create(name.getNamespaceAsString()).build());
                admin.createTable(TableDescriptorBuilder.newBuilder(name).setColumnFamily(family.build()).build());
            }
            case "keep-deletes" -> admin.modifyColumnFamily(name, family.setConfiguration("hbase.hstore.time.to.purge.deletes", "1").build());
            case "drop" -> {
                admin.disableTable(name);
                admin.deleteTable(name);
            }
            case "compact" -> {
                admin.flush(name);
                admin.majorCompact(name);
                while (admin.getLastMajorCompactionTimestamp(name) == 0) {
                    Thread.sleep(100);
                }
            }
            case "put" -> table.put(new Put(bytes(words[1])).addColumn(FAMILY, bytes(words[2]), timestamp(table, words[1]), bytes(words[3])));
            case "delete" -> table.delete(new Delete(bytes(words[1]), timestamp(table, words[1])));
            default -> {
                for (Result row : table.getScanner(new Scan())) {
                    for (Cell cell : row.rawCells()) {
                        String[] parts = {text(row.getRow()), text(CellUtil.cloneFamily(cell)), text(CellUtil.cloneQualifier(cell)), text(CellUtil.cloneValue(cell))};
                        System.out.println(String.join(" ", parts) + " " + cell.getTimestamp());
                    }
                }
            }
        }
    }

    /** That of the row, since the present time would lose to its version. */
    private static long timestamp(Table table, String row) throws IOException {
        Result held = table.get(new Get(bytes(row)));
        return held.isEmpty() ? System.currentTimeMillis() : held.rawCells()[0].getTimestamp();
    }

    private static byte[] bytes(String text) {
        return text.getBytes(UTF_8);
    }

    private static String text(byte[] bytes) {
        return new String(bytes, UTF_8);
    }
}
