import java.io.*;
import java.nio.*;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.*;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.common.utils.Utils;

/**
 * What a Java service makes of a key, with the consistent hashes written from docs/keys.md.
 *
 * <p>Each line of input is a type and a value; strings and bytes are in hexadecimal. Each line of
 * output has the serialized bytes, the bucket of 7 and of 8, and the partitions under jump hash and
 * Ketama for each count among the arguments.
 */
public class Keys {
    static final HexFormat HEX = HexFormat.of();

    public static void main(String[] args) throws Exception {
        var rings = new LinkedHashMap<Integer, TreeMap<Long, Integer>>();
        for (String count : args) rings.put(Integer.valueOf(count), ring(Integer.parseInt(count)));
        var out = new PrintWriter(System.out);
        for (String line : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
            String text = line.split(" ", 2)[1];
            Object value = switch (line.split(" ", 2)[0]) {
                case "string" -> new String(HEX.parseHex(text), StandardCharsets.UTF_8);
                case "integer" -> Integer.valueOf(text);
                case "long" -> Long.valueOf(text);
                case "uuid" -> new UUID(Long.parseUnsignedLong(text, 0, 16, 16), Long.parseUnsignedLong(text, 16, 32, 16));
                default -> HEX.parseHex(text);
            };
            byte[] key = serialize(value);
            int hashCode = value instanceof byte[] bytes ? Arrays.hashCode(bytes) : value.hashCode();
            out.print(HEX.formatHex(key) + " " + Math.floorMod(hashCode, 7) + " " + Math.floorMod(hashCode, 8));
            for (var ring : rings.entrySet()) {
                var point = ring.getValue().ceilingEntry(point(key, 0));
                out.print(" " + jump(key, ring.getKey()) + " " + (point == null ? ring.getValue().firstEntry() : point).getValue());
            }
            out.println();
        }
        out.flush();
    }

    @SuppressWarnings("unchecked")
    static <T> byte[] serialize(T value) {
        return Serdes.serdeFrom((Class<T>) value.getClass()).serializer().serialize("topic", value);
    }

    static int jump(byte[] key, int partitions) {
        long state = Integer.toUnsignedLong(Utils.murmur2(key)), partition = 0, next = 0;
        while (next < partitions) {
            partition = next;
            state = state * 2862933555777941757L + 1;
            next = (long) ((partition + 1) * (2147483648.0 / ((state >>> 33) + 1)));
        }
        return (int) partition;
    }

    static TreeMap<Long, Integer> ring(int partitions) throws Exception {
        var ring = new TreeMap<Long, Integer>();
        for (int partition = 0; partition < partitions; partition++) {
            for (int n = 0; n < 160; n++) {
                ring.putIfAbsent(point((partition + "-" + n / 4).getBytes(StandardCharsets.US_ASCII), n % 4), partition);
            }
        }
        return ring;
    }

    static long point(byte[] bytes, int word) throws Exception {
        var digest = ByteBuffer.wrap(MessageDigest.getInstance("MD5").digest(bytes));
        return Integer.toUnsignedLong(digest.order(ByteOrder.LITTLE_ENDIAN).getInt(4 * word));
    }
}
