import java.util.*;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** One run of the Java client. It takes the flags of `Job`, and prints a `Measured`. */
public class Peer {
    static final Map<String, String> flags = new HashMap<>();
    static final LongAdder acknowledged = new LongAdder();
    static final Callback count = (metadata, error) -> {
        if (error == null) acknowledged.increment();
    };

    public static void main(String[] arguments) {
        for (String argument : arguments) {
            String[] pair = argument.substring(2).split("=", 2);
            flags.put(pair[0], pair[1]);
        }
        Map<String, Object> settings = new HashMap<>(Map.of(
            "bootstrap.servers", flags.get("bootstrap"),
            "enable.idempotence", true,
            "linger.ms", flags.get("linger-ms"),
            "batch.size", flags.get("batch-size"),
            "partitioner.adaptive.partitioning.enable", !flags.get("way").equals("uniform-sticky")));
        if (flags.get("defaults").equals("true")) settings.keySet().retainAll(Set.of("bootstrap.servers"));
        if (flags.get("way").equals("round-robin")) settings.put("partitioner.class", RoundRobinPartitioner.class);
        byte[][] keys = pool("key-bytes", 1 << 16), values = pool("value-bytes", 1 << 14);

        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            long warmUp = send(producer, flags.get("warm-up-topic"), keys, values, "warm-up-seconds");
            long start = System.nanoTime(), cpu = cpuNanos();
            long timed = send(producer, flags.get("topic"), keys, values, "seconds");
            System.out.printf(Locale.ROOT,
                "{\"sent\":%d,\"acknowledged\":%d,\"timed\":%d,\"seconds\":%f,\"cpu_seconds\":%f}%n",
                warmUp + timed, acknowledged.sum(), timed, (System.nanoTime() - start) / 1e9, (cpuNanos() - cpu) / 1e9);
        }
    }

    static long send(Producer<byte[], byte[]> producer, String topic, byte[][] keys, byte[][] values, String length) {
        if (topic == null) topic = flags.get("topic");
        long sent = 0, rate = Long.parseLong(flags.getOrDefault("rate", "0")), start = System.nanoTime();
        for (long elapsed = 0; elapsed < Double.parseDouble(flags.get(length)) * 1e9; elapsed = System.nanoTime() - start) {
            for (long due = rate == 0 ? sent + 256 : elapsed * rate / 1_000_000_000; sent < due; sent++) {
                producer.send(new ProducerRecord<>(topic, keys[(int) (sent % keys.length)], values[(int) (sent % values.length)]), count);
            }
            if (rate > 0) java.util.concurrent.locks.LockSupport.parkNanos(500_000);
        }
        producer.flush();
        return sent;
    }

    /** A size of 0 gives nulls. */
    static byte[][] pool(String size, int count) {
        var random = new Random(1);
        byte[][] pool = new byte[count][];
        int bytes = Integer.parseInt(flags.get(size));
        for (int at = 0; at < count && bytes > 0; at++) random.nextBytes(pool[at] = new byte[bytes]);
        return pool;
    }

    static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }
}
