// The shop's payments for checkout, on the official Kafka client. It relies on docs/wire.md and on nothing else.
// Usage: java -cp 'KAFKA_LIBS/*' Payments.java BROKERS NAMESPACE GROUP JOURNAL

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardOpenOption.*;

import com.fasterxml.jackson.databind.*;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

public class Payments {
    static final ObjectMapper JSON = new ObjectMapper().enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS);
    static final BigDecimal LIMIT = new BigDecimal(1000);

    // One line of the journal holds an effect and its answer, so a crash cannot part them and no failure is uncertain.
    // Lines are kept for ever, so no command is too old to run.
    record Entry(String id, String run, int attempt, String type, ObjectNode answer, BigDecimal moved, String undoes) {}

    static final Map<String, Entry> recorded = new HashMap<>();
    static final Set<String> compensated = new HashSet<>();
    static Path journal;

    public static void main(String[] args) throws Exception {
        String service = args[1] + ".payments";
        journal = Path.of(args[3]);
        for (String line : Files.readAllLines(journal)) remember(JSON.readValue(line, Entry.class));
        Map<String, Object> reading = Map.of("bootstrap.servers", args[0], "group.id", args[2],
            "isolation.level", "read_committed", "auto.offset.reset", "earliest", "enable.auto.commit", false);
        Map<String, Object> writing = Map.of("bootstrap.servers", args[0], "acks", "all");
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
             var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer())) {
            consumer.subscribe(List.of(service + ".commands"));
            while (true) {
                var commands = consumer.poll(Duration.ofSeconds(1));
                for (var command : commands) {
                    producer.send(answer(service + ".events", "/" + args[1] + "/payments", command, decide(command))).get();
                }
                if (!commands.isEmpty()) consumer.commitSync();
            }
        }
    }

    static Entry decide(ConsumerRecord<String, String> command) throws IOException {
        String id = header(command, "ce_transactionid", ""), expires = header(command, "ce_expires", null);
        Entry before = recorded.get(id);
        if (compensated.contains(id)) return error(command, "It has been compensated.");
        if (before != null && (!isError(before) || attempt(command) <= before.attempt)) return before;
        if (expires != null && Long.parseLong(expires) <= System.currentTimeMillis()) return error(command, "Expired.");
        Entry entry;
        try {
            entry = run(command, JSON.readTree(command.value()));
        } catch (IOException | RuntimeException problem) {
            entry = error(command, problem.toString());
        }
        Files.writeString(journal, JSON.writeValueAsString(entry) + "\n", APPEND, SYNC);
        return remember(entry);
    }

    static Entry run(ConsumerRecord<String, String> command, JsonNode fields) throws IOException {
        String type = header(command, "ce_type", "");
        if (type.equals("payments.charge")) return charge(command, fields);
        if (type.equals("payments.refund")) return refund(command);
        throw new IllegalArgumentException("Unknown type " + type);
    }

    static Entry charge(ConsumerRecord<String, String> command, JsonNode fields) {
        BigDecimal amount = new BigDecimal(fields.get("amount").asText());
        String order = fields.get("order_id").asText();
        // The test's way to make the bank fail: once, or on every attempt.
        if (order.startsWith("down") || (order.startsWith("flaky") && attempt(command) == 1)) {
            throw new IllegalStateException("The bank does not answer.");
        }
        if (amount.compareTo(LIMIT) > 0) {
            return entry(command, "payments.declined", object().put("reason", "Java says no."), BigDecimal.ZERO);
        }
        return entry(command, "payments.charged", object().put("charge_id", "java-" + order), amount);
    }

    static Entry refund(ConsumerRecord<String, String> command) throws IOException {
        String undoes = header(command, "ce_undoes", "");
        Entry original = compensated.contains(undoes) ? null : recorded.get(undoes);
        // A field that the Python class lacks, so the test can see what `ce_original` held.
        ObjectNode answer = object().set("original", JSON.readTree(header(command, "ce_original", "null")));
        return entry(command, "payments.refunded", answer, original == null ? BigDecimal.ZERO : original.moved.negate());
    }

    static ProducerRecord<String, String> answer(
            String topic, String source, ConsumerRecord<String, String> command, Entry entry) {
        var headers = new HashMap<>(Map.of("ce_specversion", "1.0", "content-type", "application/json",
            "ce_type", entry.type, "ce_source", source, "ce_processid", entry.run, "ce_transactionid", entry.id,
            "ce_id", isError(entry) ? entry.id + ":error:" + entry.attempt : entry.id));
        if (isError(entry)) headers.put("ce_attempt", String.valueOf(entry.attempt));
        else headers.put("ce_outcome", entry.type.equals("payments.declined") ? "failure" : "success");
        for (String name : List.of("traceparent", "tracestate")) headers.compute(name, (n, v) -> header(command, n, null));
        var record = new ProducerRecord<>(topic, entry.run, entry.answer.toString());
        headers.forEach((name, value) -> record.headers().add(name, value.getBytes(UTF_8)));
        return record;
    }

    static Entry remember(Entry entry) {
        recorded.put(entry.id, entry);
        if (entry.undoes != null && !isError(entry)) compensated.add(entry.undoes);
        return entry;
    }

    static Entry entry(ConsumerRecord<String, String> command, String type, ObjectNode answer, BigDecimal moved) {
        return new Entry(header(command, "ce_transactionid", ""), header(command, "ce_processid", command.key()),
            attempt(command), type, answer, moved, header(command, "ce_undoes", null));
    }

    static Entry error(ConsumerRecord<String, String> command, String message) {
        return entry(command, "sagabus.error", object().put("message", message), BigDecimal.ZERO);
    }

    static boolean isError(Entry entry) {
        return entry.type.equals("sagabus.error");
    }

    static int attempt(ConsumerRecord<String, String> command) {
        return Integer.parseInt(header(command, "ce_attempt", "1"));
    }

    static String header(ConsumerRecord<String, String> record, String name, String otherwise) {
        var found = record.headers().lastHeader(name);
        return found == null || found.value() == null ? otherwise : new String(found.value(), UTF_8);
    }

    static ObjectNode object() {
        return JSON.createObjectNode();
    }
}
