import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Forbids most configs on topics whose name starts with "restricted", as managed clusters do. */
public class RestrictedTopicPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    private static final Set<String> ALLOWED_CONFIGS = Set.of("cleanup.policy", "max.message.bytes");

    private static void checkConfigs(String topic, Map<String, String> configs) {
        for (String key : configs.keySet()) {
            if (topic.startsWith("restricted") && !ALLOWED_CONFIGS.contains(key)) {
                throw new PolicyViolationException("this cluster forbids a config");
            }
        }
    }

    @Override
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        checkConfigs(request.topic(), request.configs());
    }

    @Override
    public void validate(AlterConfigPolicy.RequestMetadata request) {
        checkConfigs(request.resource().name(), request.configs());
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
