import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

/** One run of a quiet service on the Java client. It takes the flags of `Plan`, and prints a `Usage`. */
public class Service {
    record Arrival(long sentAt, long arrivedAt) {}

    static final Map<String, String> flags = new HashMap<>();
    static final List<Arrival> arrivals = Collections.synchronizedList(new ArrayList<>());
    static final LongAdder acknowledged = new LongAdder();
    static final Callback count = (metadata, error) -> {
        if (error == null) acknowledged.increment();
    };

    public static void main(String[] arguments) throws Exception {
        for (String argument : arguments) {
            String[] pair = argument.substring(2).split("=", 2);
            flags.put(pair[0], pair[1]);
        }
        var reading = new Thread(Service::read);
        reading.setDaemon(true);
        reading.start();
        long seconds = Long.parseLong(flags.get("seconds"));
        Map<String, Object> settings = Map.of("bootstrap.servers", flags.get("bootstrap"), "linger.ms", 5);
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            send(producer, Long.parseLong(flags.get("warm-up-seconds")));
            long timedFrom = System.nanoTime();
            double paced = coresUsed(() -> send(producer, seconds));
            Thread.sleep(1000);
            double idle = coresUsed(() -> sleepUntil(System.nanoTime() + seconds * 1_000_000_000));
            long[] latencies = List.copyOf(arrivals).stream().filter(arrival -> arrival.sentAt >= timedFrom)
                .mapToLong(arrival -> (arrival.arrivedAt - arrival.sentAt) / 1000).sorted().toArray();
            System.out.printf(Locale.ROOT,
                "{\"acknowledged\":%d,\"received\":%d,\"paced_cores\":%f,\"idle_cores\":%f,\"p50_micros\":%d,\"p99_micros\":%d}%n",
                acknowledged.sum(), arrivals.size(), paced, idle, latencies[latencies.length / 2], latencies[latencies.length * 99 / 100]);
        }
    }

    static void read() {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", flags.get("bootstrap"), "group.id", flags.get("topic"), "auto.offset.reset", "earliest");
        var consumer = new KafkaConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer());
        consumer.subscribe(List.of(flags.get("topic")));
        while (true) {
            for (var record : consumer.poll(Duration.ofMinutes(1))) arrivals.add(new Arrival(record.value().getLong(), System.nanoTime()));
        }
    }

    static void send(Producer<byte[], byte[]> producer, long seconds) {
        var random = new SplittableRandom();
        byte[] key = new byte[16], value = new byte[100];
        long start = System.nanoTime();
        for (long tick = 1; tick <= seconds * 1000; tick++) {
            for (int n = 0; n < 10; n++) {
                random.nextBytes(key);
                ByteBuffer.wrap(value).putLong(System.nanoTime());
                producer.send(new ProducerRecord<>(flags.get("topic"), key, value), count);
            }
            sleepUntil(start + tick * 1_000_000);
        }
    }

    static void sleepUntil(long nanoTime) {
        for (long left; (left = nanoTime - System.nanoTime()) > 0; ) LockSupport.parkNanos(left);
    }

    static double coresUsed(Runnable work) {
        long start = System.nanoTime(), cpu = cpuNanos();
        work.run();
        return (double) (cpuNanos() - cpu) / (System.nanoTime() - start);
    }

    static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }
}
