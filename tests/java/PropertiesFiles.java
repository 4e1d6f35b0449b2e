import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.common.security.JaasContext;
import org.apache.kafka.common.utils.Utils;

/**
 * Loads each file that is named, as Kafka's tools load --command-config. For each it prints the
 * client id and the JAAS password, as the hex of their UTF-8.
 */
public class PropertiesFiles {
    public static void main(String[] paths) throws Exception {
        for (String path : paths) {
            var config = new AdminClientConfig(Utils.loadProps(path));
            var login = JaasContext.loadClientContext(config.values()).configurationEntries().get(0);
            System.out.println(hex(config.getString("client.id")) + " " + hex((String) login.getOptions().get("password")));
        }
    }

    static String hex(String text) {
        return HexFormat.of().formatHex(text.getBytes(StandardCharsets.UTF_8));
    }
}
