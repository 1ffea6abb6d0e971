import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;

/**
 * A Kafka Streams application that counts numbers by their last digit, until its input ends. For each number it
 * writes the count so far, followed by that digit. Arguments: SERVERS INPUT OUTPUT STATE_FOLDER [NAME=VALUE...].
 */
public final class Counts {
    public static void main(String[] arguments) throws Exception {
        var builder = new StreamsBuilder();
        builder.<String, String>stream(arguments[1])
                .groupBy((key, number) -> number.substring(number.length() - 1))
                .count()
                .toStream()
                .map((digit, count) -> KeyValue.pair(digit, count + digit))
                .to(arguments[2]);

        var settings = new HashMap<String, Object>(Map.of(
                "application.id", "counts",
                "bootstrap.servers", arguments[0],
                "state.dir", arguments[3],
                "processing.guarantee", "exactly_once_v2",
                "default.key.serde", Serdes.StringSerde.class,
                "default.value.serde", Serdes.StringSerde.class,
                // Without a cache, every update is written.
                "statestore.cache.max.bytes", 0,
                // A restart takes the place of a killed process at once.
                "group.instance.id", "only",
                "repartition.purge.interval.ms", 1000));
        for (var index = 4; index < arguments.length; index++) {
            var setting = arguments[index].split("=", 2);
            settings.put(setting[0], setting[1]);
        }
        var streams = new KafkaStreams(builder.build(), new StreamsConfig(settings));
        streams.setStateListener((state, previous) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
        System.in.readAllBytes();
        System.exit(streams.close(Duration.ofMinutes(1)) ? 0 : 1);
    }
}
