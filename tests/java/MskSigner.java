import java.util.*;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;
import software.amazon.awssdk.auth.credentials.SystemPropertyCredentialsProvider;
import software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler;
import software.amazon.msk.auth.iam.internals.*;

/** Prints the payload and the token that Amazon's library makes for a broker, from the keys in the system properties. */
public class MskSigner {
    public static void main(String[] arguments) throws Exception {
        var keys = SystemPropertyCredentialsProvider.create().resolveCredentials();
        var handler = new IAMOAuthBearerLoginCallbackHandler();
        handler.configure(Map.of(), "OAUTHBEARER", List.of());
        // The library reads the clock twice, so some signatures last 899 s. The caller takes one that lasts 900.
        for (int attempt = 0; attempt < 20; attempt++) {
            var request = AuthenticationRequestParams.create(arguments[0], keys, "test");
            System.out.println(new String(new AWS4SignedPayloadGenerator().signedPayload(request)));
            var callback = new OAuthBearerTokenCallback();
            handler.handle(new OAuthBearerTokenCallback[] {callback});
            System.out.println(callback.token().value());
        }
    }
}
