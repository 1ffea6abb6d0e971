import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * The Java client. Its consumer also stops at the end of its input, so that a member can be replaced. With a
 * transactional.id, all that its producer writes is one transaction.
 */
public final class Client {
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    public static void main(String[] arguments) throws Exception {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", arguments[1]));
        for (var argument : arguments) {
            var setting = argument.split("=", 2);
            if (setting.length == 2) {
                settings.put(setting[0], setting[1]);
            }
        }
        if (settings.get("sasl.oauthbearer.token.endpoint.url") instanceof String url) {
            System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", url);
        }
        if (arguments[0].equals("produce")) {
            produce(settings, arguments[2]);
        } else {
            consume(settings, arguments[2], arguments[3], Integer.parseInt(arguments[4]));
        }
    }

    private static void produce(Map<String, Object> settings, String topic) throws Exception {
        settings.put("compression.type", "lz4");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            var isTransactional = settings.containsKey("transactional.id");
            if (isTransactional) {
                producer.initTransactions();
                producer.beginTransaction();
            }
            var results = new ArrayList<Future<?>>();
            INPUT.lines().forEach(line -> results.add(producer.send(new ProducerRecord<>(topic, line, line))));
            for (var result : results) {
                result.get();
            }
            if (isTransactional) {
                producer.commitTransaction();
            }
        }
    }

    private static void consume(Map<String, Object> settings, String topic, String group, int count) {
        settings.putAll(Map.of("group.id", group, "auto.offset.reset", "earliest", "enable.auto.commit", "false"));
        var input = new Thread(() -> INPUT.lines().count());
        input.setDaemon(true);
        input.start();
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            var seen = new HashSet<String>();
            while (seen.size() < count && input.isAlive()) {
                var records = consumer.poll(Duration.ofMillis(100));
                for (var record : records) {
                    System.out.println(record.partition() + " " + record.value());
                    seen.add(record.value());
                }
                if (!records.isEmpty()) {
                    consumer.commitSync();
                }
            }
        }
    }
}
