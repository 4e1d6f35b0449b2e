import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads a topic in the group of the same name, and prints each record's partition and offset. */
public class Member {
    public static void main(String[] arguments) {
        Map<String, Object> settings = new HashMap<>(Map.of("group.id", arguments[0], "auto.offset.reset", "earliest"));
        for (String argument : Arrays.copyOfRange(arguments, 1, arguments.length)) {
            String[] pair = argument.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.subscribe(List.of(arguments[0]));
        var main = Thread.currentThread();
        // On SIGTERM it leaves its group.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            consumer.wakeup();
            try {
                main.join(30_000);
            } catch (InterruptedException ignored) {
            }
        }));
        try (consumer) {
            while (true) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    System.out.println(record.partition() + " " + record.offset());
                }
            }
        } catch (WakeupException stopped) {
        }
    }
}
