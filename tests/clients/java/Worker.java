import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A member of a share group, which works until its input ends: {@code Worker SERVERS TOPIC GROUP work|hold}. After
 * each commit it prints "NUMBER ANSWER confirmed|failed" for every record. With "hold" it only renews its locks.
 */
public final class Worker {
    private static final Set<Integer> RENEWED = new HashSet<>();

    public static void main(String[] arguments) throws InterruptedException {
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines();
        var input = new Thread(lines::count);
        input.setDaemon(true);
        input.start();
        var holds = arguments[3].equals("hold");
        var settings = Map.<String, Object>of(
                "bootstrap.servers", arguments[0],
                "group.id", arguments[2],
                "client.id", arguments[3],
                "share.acknowledgement.mode", "explicit");
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(arguments[1]));
            while (input.isAlive()) {
                var renewals = new LinkedHashMap<ConsumerRecord<String, String>, AcknowledgeType>();
                var others = new LinkedHashMap<ConsumerRecord<String, String>, AcknowledgeType>();
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var answer = holds ? AcknowledgeType.RENEW : answerTo(record);
                    (answer == AcknowledgeType.RENEW ? renewals : others).put(record, answer);
                }
                // The client overlooks a commit's renewals if the last broker to answer had none, and fetches no more.
                commit(consumer, others);
                commit(consumer, renewals);
                if (holds) {
                    // Renewed records come back at once, so this loop would take a whole core.
                    input.join(100);
                }
            }
        }
    }

    /** The last digit decides. A released or renewed record is accepted when it comes again. */
    private static AcknowledgeType answerTo(ConsumerRecord<String, String> record) {
        var number = Integer.parseInt(record.value());
        return switch (number % 10) {
            case 1 -> AcknowledgeType.REJECT;
            case 2 -> record.deliveryCount().orElseThrow() == 1 ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT;
            case 3 -> RENEWED.add(number) ? AcknowledgeType.RENEW : AcknowledgeType.ACCEPT;
            default -> AcknowledgeType.ACCEPT;
        };
    }

    private static void commit(
            KafkaShareConsumer<String, String> consumer, Map<ConsumerRecord<String, String>, AcknowledgeType> answers) {
        if (answers.isEmpty()) {
            return;
        }
        answers.forEach(consumer::acknowledge);
        var confirmed = new HashSet<Integer>();
        consumer.commitSync().forEach((partition, error) -> {
            if (error.isEmpty()) {
                confirmed.add(partition.partition());
            }
        });
        answers.forEach((record, answer) -> System.out.println(
                record.value() + " " + answer + (confirmed.contains(record.partition()) ? " confirmed" : " failed")));
    }
}
