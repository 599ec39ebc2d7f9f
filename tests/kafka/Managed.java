// What a managed Kafka adds to its brokers, through the plug-in points that Kafka has for it.

import java.util.List;
import java.util.Map;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler;
import org.apache.kafka.server.policy.CreateTopicPolicy;

public class Managed {
    /** A topic's name chooses its rules. */
    public static class Policy implements CreateTopicPolicy {
        public void validate(RequestMetadata topic) {
            Map<String, String> config = topic.configs();
            if (topic.topic().startsWith("large-segments")) {
                if (Long.parseLong(config.getOrDefault("segment.bytes", "104857600")) < 52428800) {
                    throw new PolicyViolationException("segment.bytes must be at least 52428800.");
                }
            } else if (topic.topic().startsWith("serverless")) {
                for (String option : List.of("min.insync.replicas", "unclean.leader.election.enable", "segment.bytes", "segment.ms")) {
                    if (config.containsKey(option)) {
                        throw new PolicyViolationException("That configuration is not allowed.");
                    }
                }
            } else if (topic.topic().startsWith("closed")) {
                throw new PolicyViolationException("Topics are made in the console.");
            }
        }

        public void configure(Map<String, ?> configs) {}

        public void close() {}
    }

    /** Takes an unsigned token, but only with the right extensions. */
    public static class Extensions extends OAuthBearerUnsecuredValidatorCallbackHandler {
        @Override
        public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
            if (!(callbacks[0] instanceof OAuthBearerExtensionsValidatorCallback given)) {
                super.handle(callbacks);
            } else if (!given.inputExtensions().map().equals(Map.of("logicalCluster", "one", "identityPoolId", "a=b"))) {
                given.error("logicalCluster", "No such cluster");
            }
        }
    }
}
