import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONWriter;
import com.alibaba.otter.canal.connector.core.producer.MQMessageUtils;
import com.alibaba.otter.canal.filter.aviater.AviaterRegexFilter;
import com.alibaba.otter.canal.parse.inbound.mysql.MysqlEventParser;
import com.alibaba.otter.canal.parse.index.MemoryLogPositionManager;
import com.alibaba.otter.canal.parse.support.AuthenticationInfo;
import com.alibaba.otter.canal.protocol.Message;
import com.alibaba.otter.canal.protocol.position.EntryPosition;
import com.alibaba.otter.canal.sink.entry.EntryEventSink;
import com.alibaba.otter.canal.store.memory.MemoryEventStoreWithBuffer;
import com.alibaba.otter.canal.store.model.BatchMode;
import com.alibaba.otter.canal.store.model.Event;
import com.alibaba.otter.canal.store.model.Events;
import java.net.InetSocketAddress;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** Canal from its parser to the flat JSON that it would publish. */
public final class CanalPeer {
    private CanalPeer() {}

    @SuppressWarnings("unchecked") // The parser's setters take raw types.
    public static void main(String[] arguments) throws Exception {
        Tally tally = new Tally(arguments);
        var ring = new MemoryEventStoreWithBuffer(BatchMode.MEMSIZE);
        var sink = new EntryEventSink();
        var positions = new MemoryLogPositionManager();
        var parser = new MysqlEventParser();
        ring.setRaw(false);
        ring.setBufferSize(1 << 14);
        sink.setFilterTransactionEntry(true);
        sink.setEventStore(ring);
        parser.setMasterInfo(new AuthenticationInfo(new InetSocketAddress("127.0.0.1", tally.port), "reader", "hunter2-secret"));
        parser.setMasterPosition(new EntryPosition(tally.file, tally.offset));
        parser.setEventFilter(new AviaterRegexFilter(tally.database + "\\..*"));
        parser.setParserExceptionHandler(Tally::giveUp);
        parser.setLogPositionManager(positions);
        parser.setEventSink(sink);
        parser.setDestination("peer");
        parser.setSlaveId(7702);
        parser.setConnectionCharset("UTF-8");
        parser.setReceiveBufferSize(1 << 20);
        parser.setParallel(true);
        parser.setParallelThreadSize(2);
        parser.setParallelBufferSize(256);
        ring.start();
        sink.start();
        positions.start();
        parser.start();

        var converters = new ThreadPoolExecutor(2, 2, 0, TimeUnit.SECONDS, new LinkedBlockingQueue<>());
        while (true) {
            Events<Event> taken = ring.get(null, 1024, 10, TimeUnit.MILLISECONDS);
            if (!taken.getEvents().isEmpty()) {
                var entries = new Message(1, taken.getEvents().stream().map(Event::getEntry).toList());
                MQMessageUtils.messageConverter(MQMessageUtils.buildMessageData(entries, converters), 1).stream()
                    .filter(flat -> flat.getData() != null)
                    .forEach(flat -> tally.add(JSON.toJSONBytes(flat, JSONWriter.Feature.WriteNulls), flat.getData().size()));
                ring.ack(taken.getPositionRange().getEnd(), taken.getPositionRange().getEndSeq());
            }
        }
    }
}
