/** Prints each key that the Java producer has. */
public class Settings {
    public static void main(String[] args) {
        org.apache.kafka.clients.producer.ProducerConfig.configNames().forEach(System.out::println);
    }
}
