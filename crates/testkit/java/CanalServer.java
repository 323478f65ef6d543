import com.alibaba.otter.canal.common.alarm.LogAlarmHandler;
import com.alibaba.otter.canal.filter.aviater.AviaterRegexFilter;
import com.alibaba.otter.canal.instance.spring.CanalInstanceWithSpring;
import com.alibaba.otter.canal.meta.FileMixedMetaManager;
import com.alibaba.otter.canal.parse.ha.HeartBeatHAController;
import com.alibaba.otter.canal.parse.inbound.mysql.MysqlEventParser;
import com.alibaba.otter.canal.parse.index.FailbackLogPositionManager;
import com.alibaba.otter.canal.parse.index.MemoryLogPositionManager;
import com.alibaba.otter.canal.parse.index.MetaLogPositionManager;
import com.alibaba.otter.canal.parse.support.AuthenticationInfo;
import com.alibaba.otter.canal.protocol.SecurityUtil;
import com.alibaba.otter.canal.protocol.position.EntryPosition;
import com.alibaba.otter.canal.server.embedded.CanalServerWithEmbedded;
import com.alibaba.otter.canal.server.netty.CanalServerWithNetty;
import com.alibaba.otter.canal.sink.entry.EntryEventSink;
import com.alibaba.otter.canal.store.memory.MemoryEventStoreWithBuffer;
import com.alibaba.otter.canal.store.model.BatchMode;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import org.slf4j.LoggerFactory;

/** Canal's own parser, store and TCP server, with the destination "example". Arguments: FOLDER PORT MYSQL_PORT DATABASE FILE OFFSET. */
public final class CanalServer {
    private static final String DESTINATION = "example";
    private static final String USER = "reader";
    private static final String PASSWORD = "hunter2-secret";

    private CanalServer() {}

    @SuppressWarnings("unchecked") // Canal's parser extends a raw type.
    public static void main(String[] arguments) throws Exception {
        ((ch.qos.logback.classic.Logger) LoggerFactory.getLogger("ROOT")).setLevel(ch.qos.logback.classic.Level.INFO);
        FileMixedMetaManager cursors = new FileMixedMetaManager();
        cursors.setDataDir(arguments[0]);
        MemoryEventStoreWithBuffer store = new MemoryEventStoreWithBuffer();
        store.setBatchMode(BatchMode.MEMSIZE);
        EntryEventSink sink = new EntryEventSink();
        sink.setEventStore(store);

        MysqlEventParser parser = new MysqlEventParser();
        parser.setDestination(DESTINATION);
        parser.setSlaveId(Long.parseLong(arguments[1]));
        parser.setEventSink(sink);
        parser.setAlarmHandler(new LogAlarmHandler());
        parser.setHaController(new HeartBeatHAController());
        parser.setConnectionCharset("UTF-8");
        parser.setEventFilter(new AviaterRegexFilter(arguments[3] + "\\..*"));
        parser.setMasterInfo(new AuthenticationInfo(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[2])), USER, PASSWORD));
        parser.setMasterPosition(new EntryPosition(arguments[4], Long.valueOf(arguments[5])));
        parser.setLogPositionManager(new FailbackLogPositionManager(new MemoryLogPositionManager(), new MetaLogPositionManager(cursors)));

        CanalInstanceWithSpring instance = new CanalInstanceWithSpring();
        instance.setDestination(DESTINATION);
        instance.setEventParser(parser);
        instance.setEventSink(sink);
        instance.setEventStore(store);
        instance.setMetaManager(cursors);
        instance.setAlarmHandler(new LogAlarmHandler());

        CanalServerWithEmbedded server = CanalServerWithEmbedded.instance();
        server.setCanalInstanceGenerator(name -> {
            if (!name.equals(DESTINATION)) {
                throw new IllegalArgumentException("no destination " + name);
            }
            return instance;
        });
        server.setMetricsPort(0);
        server.setUser(USER);
        server.setPasswd(SecurityUtil.scrambleGenPass(PASSWORD.getBytes(StandardCharsets.UTF_8)));
        server.start();
        server.start(DESTINATION);
        CanalServerWithNetty network = CanalServerWithNetty.instance();
        network.setIp("127.0.0.1");
        network.setPort(Integer.parseInt(arguments[1]));
        network.start();
        System.out.println("listening");
    }
}
