import java.io.*;
import java.nio.ByteBuffer;
import java.util.*;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.record.*;
import org.apache.kafka.common.record.internal.*;

/**
 * Writes a log that mixes message formats 0, 1 and 2, and then reads it back, both with Kafka's own code.
 *
 * <p>The first line of output is the log in hex. Each later line is one record as Java reads it:
 * its offset, its timestamp, whether that is the broker's time, its key and its value.
 */
public class OldFormats {
    static final HexFormat HEX = HexFormat.of();
    static final Random RANDOM = new Random(1);
    static final ByteArrayOutputStream LOG = new ByteArrayOutputStream();
    static long nextOffset = 0;

    public static void main(String[] args) {
        for (String codec : List.of("gzip", "none", "snappy", "lz4")) {
            for (byte magic : new byte[] {1, 0, 2}) {
                for (TimestampType type : List.of(TimestampType.CREATE_TIME, TimestampType.LOG_APPEND_TIME)) {
                    if (magic == 0 && type == TimestampType.LOG_APPEND_TIME) continue;
                    appendBatch(magic, codec, type, 1, 1);
                    appendBatch(magic, codec, type, 20, 1);
                    // As compaction leaves a batch, and long enough for several blocks of each codec.
                    appendBatch(magic, codec, type, 300, 5);
                }
            }
            // Past 32 bits, where an offset and an offset delta differ in width.
            nextOffset += 1L << 32;
        }

        var out = new StringBuilder(HEX.formatHex(LOG.toByteArray())).append('\n');
        for (var batch : MemoryRecords.readableRecords(ByteBuffer.wrap(LOG.toByteArray())).batches()) {
            batch.ensureValid();
            boolean brokersTime = batch.timestampType() == TimestampType.LOG_APPEND_TIME;
            for (var record : batch) {
                out.append(record.offset() + " " + record.timestamp() + " " + brokersTime + " ");
                out.append(hex(record.key()) + " " + hex(record.value()) + "\n");
            }
        }
        System.out.print(out);
    }

    static void appendBatch(byte magic, String codec, TimestampType type, int records, int largestStep) {
        long logAppendTime = type == TimestampType.LOG_APPEND_TIME ? 1_700_000_000_000L + records : -1;
        var builder = MemoryRecords.builder(
            ByteBuffer.allocate(1 << 20), magic, Compression.of(codec).build(), type, nextOffset, logAppendTime);
        for (int n = 0; n < records; n++) {
            nextOffset += RANDOM.nextInt(largestStep);
            long timestamp = magic == 0 || RANDOM.nextInt(20) == 0 ? -1 : 1_500_000_000_000L + RANDOM.nextInt(100_000);
            builder.appendWithOffset(nextOffset++, timestamp, field(10), field(1000));
        }
        ByteBuffer bytes = builder.build().buffer();
        LOG.write(bytes.array(), bytes.arrayOffset() + bytes.position(), bytes.remaining());
    }

    /** Null, empty, or random bytes that compress a little. */
    static byte[] field(int longest) {
        int kind = RANDOM.nextInt(8);
        if (kind == 0) return null;
        byte[] bytes = new byte[kind == 1 ? 0 : RANDOM.nextInt(longest)];
        RANDOM.nextBytes(bytes);
        Arrays.fill(bytes, 0, bytes.length / 2, (byte) 'a');
        return bytes;
    }

    static String hex(ByteBuffer field) {
        if (field == null) return "null";
        byte[] bytes = new byte[field.remaining()];
        field.get(bytes);
        return HEX.formatHex(bytes);
    }
}
