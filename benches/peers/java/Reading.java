import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** One reading by the Java client. It takes the flags of `Task`, and prints a `Reading`. */
public class Reading {
    /** The records of the first pass, which is only for the JIT compiler. */
    static final long WARM_UP_RECORDS = 3_000_000;
    static final long COMMIT_INTERVAL_NANOS = 100_000_000;

    public static void main(String[] arguments) {
        Map<String, String> flags = new HashMap<>();
        for (String argument : arguments) {
            String[] pair = argument.substring(2).split("=", 2);
            flags.put(pair[0], pair[1]);
        }
        long wanted = Long.parseLong(flags.get("records"));
        read(flags, Math.min(wanted, WARM_UP_RECORDS), true);
        System.out.println(read(flags, wanted, false));
    }

    static String read(Map<String, String> flags, long wanted, boolean isWarmUp) {
        Map<String, Object> settings = new HashMap<>(Map.of(
            "bootstrap.servers", flags.get("bootstrap"),
            "group.id", UUID.randomUUID().toString(),
            "auto.offset.reset", "earliest",
            "max.poll.records", 5000,
            // The system then sizes the socket's buffer, as it does for the other clients.
            "receive.buffer.bytes", -1));
        if (flags.get("way").equals("small-fetches")) settings.put("fetch.max.bytes", 4 << 20);
        String output = flags.get("output");
        if (!output.isEmpty()) settings.putAll(Map.of("enable.auto.commit", false, "isolation.level", "read_committed"));
        try (var consumer = new KafkaConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer());
             var producer = output.isEmpty() ? null : transactionalProducer(flags.get("bootstrap"))) {
            consumer.subscribe(List.of(flags.get("topic")));
            long records = 0, sum = 0, start = 0, cpu = 0, begunAt = 0;
            Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
            while (records < wanted) {
                var polled = consumer.poll(Duration.ofSeconds(1));
                if (polled.isEmpty()) continue;
                if (producer != null && offsets.isEmpty()) {
                    producer.beginTransaction();
                    begunAt = System.nanoTime();
                }
                for (var record : polled) {
                    if (records++ == 0) {
                        start = System.nanoTime();
                        cpu = cpuNanos();
                    }
                    sum += record.offset() + length(record.key()) + length(record.value());
                    if (producer != null) producer.send(new ProducerRecord<>(output, record.key(), capitals(record.value())));
                }
                if (producer == null) continue;
                offsets.putAll(polled.nextOffsets());
                if (records >= wanted || System.nanoTime() - begunAt >= COMMIT_INTERVAL_NANOS) {
                    producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
                    producer.flush();
                    // The warm-up must leave nothing for the count of committed records.
                    if (isWarmUp) producer.abortTransaction(); else producer.commitTransaction();
                    offsets = new HashMap<>();
                }
            }
            return String.format(Locale.ROOT, "{\"records\":%d,\"sum\":%d,\"seconds\":%f,\"cpu_seconds\":%f}",
                records, sum, (System.nanoTime() - start) / 1e9, (cpuNanos() - cpu) / 1e9);
        }
    }

    static Producer<ByteBuffer, byte[]> transactionalProducer(String bootstrap) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", bootstrap, "transactional.id", UUID.randomUUID().toString(), "batch.size", 256 << 10);
        var producer = new KafkaProducer<>(settings, new ByteBufferSerializer(), new ByteArraySerializer());
        producer.initTransactions();
        return producer;
    }

    static byte[] capitals(ByteBuffer value) {
        byte[] letters = new byte[value.remaining()];
        value.get(letters);
        for (int at = 0; at < letters.length; at++) {
            if ('a' <= letters[at] && letters[at] <= 'z') letters[at] += 'A' - 'a';
        }
        return letters;
    }

    static int length(ByteBuffer bytes) {
        return bytes == null ? 0 : bytes.remaining();
    }

    static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }
}
