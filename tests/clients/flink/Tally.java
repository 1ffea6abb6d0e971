import java.nio.file.Path;
import java.time.Duration;
import java.util.Properties;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ExternalizedCheckpointRetention;
import org.apache.flink.configuration.JobManagerOptions;
import org.apache.flink.configuration.RestOptions;
import org.apache.flink.configuration.RestartStrategyOptions;
import org.apache.flink.configuration.StateRecoveryOptions;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * A Flink job that counts numbers by their last digit, until it is killed. It writes each number, a space, and the count
 * so far. Without a checkpoint it reads from the beginning, whatever its group has committed.
 *
 * <p>Arguments: INPUT OUTPUT CHECKPOINTS_FOLDER [CHECKPOINT], and the Kafka clients' settings as NAME=VALUE. The
 * system property "naming" chooses how the sink names its transactions.
 */
public final class Tally {
    public static void main(String[] arguments) throws Exception {
        var flink = new Configuration()
                .set(JobManagerOptions.BIND_HOST, "127.0.0.1")
                .set(TaskManagerOptions.BIND_HOST, "127.0.0.1")
                .set(RestOptions.BIND_ADDRESS, "127.0.0.1")
                .set(RestartStrategyOptions.RESTART_STRATEGY, "none")
                .set(CheckpointingOptions.CHECKPOINTING_INTERVAL, Duration.ofSeconds(1))
                .set(CheckpointingOptions.MAX_RETAINED_CHECKPOINTS, 1000)
                .set(CheckpointingOptions.CHECKPOINTS_DIRECTORY, Path.of(arguments[2]).toUri().toString())
                .set(
                        CheckpointingOptions.EXTERNALIZED_CHECKPOINT_RETENTION,
                        ExternalizedCheckpointRetention.RETAIN_ON_CANCELLATION);
        var kafka = new Properties();
        for (var index = 3; index < arguments.length; index++) {
            var setting = arguments[index].split("=", 2);
            if (setting.length == 2) {
                kafka.put(setting[0], setting[1]);
            } else {
                flink.set(StateRecoveryOptions.SAVEPOINT_PATH, Path.of(setting[0]).toUri().toString());
            }
        }

        var source = KafkaSource.<String>builder()
                .setProperties(kafka)
                .setProperty("isolation.level", "read_committed")
                .setGroupId("tally")
                .setTopics(arguments[0])
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setValueOnlyDeserializer(new SimpleStringSchema())
                .build();
        var sink = KafkaSink.<String>builder()
                .setKafkaProducerConfig(kafka)
                // Flink's default is an hour, which is more than a broker allows by default.
                .setProperty("transaction.timeout.ms", "600000")
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix("tally")
                .setTransactionNamingStrategy(
                        TransactionNamingStrategy.valueOf(System.getProperty("naming", "INCREMENTING")))
                .setRecordSerializer(KafkaRecordSerializationSchema.<String>builder()
                        .setTopic(arguments[1])
                        .setKeySerializationSchema(new SimpleStringSchema())
                        .setValueSerializationSchema(new SimpleStringSchema())
                        .build())
                .build();

        var job = StreamExecutionEnvironment.createLocalEnvironment(1, flink);
        job.fromSource(source, WatermarkStrategy.noWatermarks(), "numbers")
                .keyBy(number -> number.substring(number.length() - 1))
                .map(new Count())
                .sinkTo(sink);
        job.execute();
    }

    private static final class Count extends RichMapFunction<String, String> {
        private static final long serialVersionUID = 1;
        private transient ValueState<Integer> count;

        @Override
        public void open(OpenContext context) {
            count = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Integer.class));
        }

        @Override
        public String map(String number) throws Exception {
            count.update(count.value() == null ? 1 : count.value() + 1);
            return number + " " + count.value();
        }
    }
}
