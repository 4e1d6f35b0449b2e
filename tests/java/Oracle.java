import java.io.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.serialization.*;

/**
 * Kafka's Java client, as the judge of what kurier writes and reads.
 *
 * <p>Arguments: read or write, a topic, and the client's settings as key=value. A record crosses
 * the pipe as its key, value, header count, and each header's name and value; a field is a length
 * (-1 for null) and its bytes. Each record that is printed follows its partition and offset.
 */
public class Oracle {
    static final DataInputStream IN = new DataInputStream(new BufferedInputStream(System.in));
    static final DataOutputStream OUT = new DataOutputStream(new BufferedOutputStream(System.out, 1 << 16));

    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = new HashMap<>();
        for (String setting : Arrays.copyOfRange(args, 2, args.length)) {
            settings.put(setting.split("=", 2)[0], setting.split("=", 2)[1]);
        }
        switch (args[0]) {
            case "read" -> read(args[1], settings);
            case "write" -> write(args[1], settings);
            default -> throw new IllegalArgumentException(args[0]);
        }
        OUT.flush();
    }

    static void read(String topic, Map<String, Object> settings) throws IOException {
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partitions = consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    print(record.partition(), record.offset(), record.key(), record.value(), record.headers().toArray());
                }
            }
        }
    }

    static void write(String topic, Map<String, Object> settings) throws Exception {
        List<ProducerRecord<byte[], byte[]>> records = new ArrayList<>();
        for (int left = IN.readInt(); left > 0; left--) {
            var record = new ProducerRecord<>(topic, field(), field());
            for (int headers = IN.readInt(); headers > 0; headers--) {
                record.headers().add(new RecordHeader(new String(field(), "UTF-8"), field()));
            }
            records.add(record);
        }
        // With more in flight, a new topic's second batch can pass a first that was refused.
        settings.put("max.in.flight.requests.per.connection", "1");
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            List<Future<RecordMetadata>> results = records.stream().map(producer::send).toList();
            for (int n = 0; n < records.size(); n++) {
                var record = records.get(n);
                var result = results.get(n).get();
                print(result.partition(), result.offset(), record.key(), record.value(), record.headers().toArray());
            }
        }
    }

    static byte[] field() throws IOException {
        int length = IN.readInt();
        return length < 0 ? null : IN.readNBytes(length);
    }

    static void print(int partition, long offset, byte[] key, byte[] value, Header[] headers) throws IOException {
        OUT.writeInt(partition);
        OUT.writeLong(offset);
        print(key);
        print(value);
        OUT.writeInt(headers.length);
        for (Header header : headers) {
            print(header.key().getBytes("UTF-8"));
            print(header.value());
        }
    }

    static void print(byte[] field) throws IOException {
        OUT.writeInt(field == null ? -1 : field.length);
        if (field != null) OUT.write(field);
    }
}
