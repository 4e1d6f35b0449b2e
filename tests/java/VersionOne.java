import java.nio.file.*;
import java.security.*;
import java.security.cert.*;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.*;

/** Prints broker.crt again as X.509 version 1, which newer releases of OpenSSL will not make. */
public class VersionOne {
    public static void main(String[] args) throws Exception {
        var factory = CertificateFactory.getInstance("X.509");
        var source = (X509Certificate) factory.generateCertificate(Files.newInputStream(Path.of("broker.crt")));
        // Without the version, which comes first, and the extensions, which come last.
        List<byte[]> fields = children(source.getTBSCertificate());
        byte[] signed = wrap(0x30, fields.subList(1, 7).toArray(byte[][]::new));

        String pem = Files.readString(Path.of("ca.key")).replaceAll("-----.*-----", "");
        var key = new PKCS8EncodedKeySpec(Base64.getMimeDecoder().decode(pem));
        var signer = Signature.getInstance("SHA256withRSA");
        signer.initSign(KeyFactory.getInstance("RSA").generatePrivate(key));
        signer.update(signed);
        byte[] whole = wrap(0x30, signed, fields.get(2), wrap(0x03, new byte[1], signer.sign()));
        String body = Base64.getMimeEncoder(64, "\n".getBytes()).encodeToString(whole);
        System.out.println("-----BEGIN CERTIFICATE-----\n" + body + "\n-----END CERTIFICATE-----");
    }

    /** The sequence's own length takes two bytes. */
    static List<byte[]> children(byte[] sequence) {
        var found = new ArrayList<byte[]>();
        for (int at = 4; at < sequence.length; ) {
            int first = sequence[at + 1] & 0xff, extra = first < 0x80 ? 0 : first - 0x80, length = extra == 0 ? first : 0;
            for (int n = 0; n < extra; n++) length = length << 8 | sequence[at + 2 + n] & 0xff;
            found.add(Arrays.copyOfRange(sequence, at, at += 2 + extra + length));
        }
        return found;
    }

    /** The parts come to between 256 and 65,535 bytes. */
    static byte[] wrap(int tag, byte[]... parts) {
        int length = Arrays.stream(parts).mapToInt(part -> part.length).sum();
        var out = java.nio.ByteBuffer.allocate(4 + length).put((byte) tag).put((byte) 0x82).putShort((short) length);
        for (byte[] part : parts) out.put(part);
        return out.array();
    }
}
