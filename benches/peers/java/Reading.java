import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** One reading by the Java client. It takes the flags of `Task`, and prints a `Reading`. */
public class Reading {
    /** The records of the first pass, which is only for the JIT compiler. */
    static final long WARM_UP_RECORDS = 3_000_000;

    public static void main(String[] arguments) {
        Map<String, String> flags = new HashMap<>();
        for (String argument : arguments) {
            String[] pair = argument.substring(2).split("=", 2);
            flags.put(pair[0], pair[1]);
        }
        long wanted = Long.parseLong(flags.get("records"));
        read(flags, Math.min(wanted, WARM_UP_RECORDS));
        System.out.println(read(flags, wanted));
    }

    static String read(Map<String, String> flags, long wanted) {
        Map<String, Object> settings = new HashMap<>(Map.of(
            "bootstrap.servers", flags.get("bootstrap"),
            "group.id", UUID.randomUUID().toString(),
            "auto.offset.reset", "earliest",
            "max.poll.records", 5000,
            // The system then sizes the socket's buffer, as it does for the other clients.
            "receive.buffer.bytes", -1));
        if (flags.get("way").equals("small-fetches")) settings.put("fetch.max.bytes", 4 << 20);
        try (var consumer = new KafkaConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer())) {
            consumer.subscribe(List.of(flags.get("topic")));
            long records = 0, sum = 0, start = 0, cpu = 0;
            while (records < wanted) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    if (records++ == 0) {
                        start = System.nanoTime();
                        cpu = cpuNanos();
                    }
                    sum += record.offset() + length(record.key()) + length(record.value());
                }
            }
            return String.format(Locale.ROOT, "{\"records\":%d,\"sum\":%d,\"seconds\":%f,\"cpu_seconds\":%f}",
                records, sum, (System.nanoTime() - start) / 1e9, (cpuNanos() - cpu) / 1e9);
        }
    }

    static int length(ByteBuffer bytes) {
        return bytes == null ? 0 : bytes.remaining();
    }

    static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }
}
