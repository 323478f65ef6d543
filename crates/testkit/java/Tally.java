import java.io.BufferedOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;

/**
 * Takes a peer's messages to the null device. At the last row it prints the seconds since the first, and ends the JVM.
 * It is made from the peer's arguments: PORT DATABASE ROWS, and then FILE:POS unless the peer is to copy.
 */
final class Tally {
    final int port;
    final String database;
    /** Null for a copy. */
    final String file;
    final long offset;

    private final PrintStream report = System.out;
    private final OutputStream output;
    private long missing;
    private long firstNanos;

    Tally(String[] arguments) throws IOException {
        port = Integer.parseInt(arguments[0]);
        database = arguments[1];
        missing = Long.parseLong(arguments[2]);
        file = arguments.length > 3 ? arguments[3].split(":")[0] : null;
        offset = file == null ? 0 : Long.parseLong(arguments[3].split(":")[1]);
        output = new BufferedOutputStream(new FileOutputStream("/dev/null"), 1 << 16);
    }

    synchronized void add(byte[] message, int rows) {
        firstNanos = firstNanos == 0 ? System.nanoTime() : firstNanos;
        try {
            output.write(message);
            output.write('\n');
        } catch (IOException error) {
            giveUp(error);
        }
        missing -= rows;
        if (missing <= 0) {
            report.println((System.nanoTime() - firstNanos) / 1e9);
            report.flush();
            Runtime.getRuntime().halt(missing == 0 ? 0 : 1);
        }
    }

    static void giveUp(Throwable cause) {
        cause.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
