import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Caps the message size of topics whose names begin with "capped", as hosted brokers do for all. */
public final class CappedTopics implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata request) {
        long size = Long.parseLong(request.configs().getOrDefault("max.message.bytes", "0"));
        if (request.topic().startsWith("capped") && size > 2 << 20) {
            throw new PolicyViolationException("max.message.bytes is too large");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
