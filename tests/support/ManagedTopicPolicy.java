import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topic settings as managed services do. The start of a topic's name chooses the service. */
public class ManagedTopicPolicy implements CreateTopicPolicy {
    private static final Set<String> SERVERLESS_SETTINGS = Set.of("cleanup.policy", "max.message.bytes");

    @Override
    public void validate(RequestMetadata request) {
        boolean cloud = request.topic().startsWith("cloud");
        boolean serverless = request.topic().startsWith("serverless");
        request.configs().forEach((name, value) -> {
            boolean tooLarge = name.equals("max.message.bytes") && Long.parseLong(value) > 8_388_608;
            boolean smallSegments = name.equals("segment.bytes") && Long.parseLong(value) < 52_428_800;
            if (cloud && (smallSegments || name.equals("min.cleanable.dirty.ratio"))
                    || serverless && (tooLarge || !SERVERLESS_SETTINGS.contains(name))) {
                throw new PolicyViolationException("Config property '" + name + "' is not allowed: " + value);
            }
        });
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
