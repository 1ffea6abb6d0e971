import process from "node:process";
import { createInterface } from "node:readline";
import kafkajs from "kafkajs";

async function produce(kafka, topic) {
  const producer = kafka.producer({ idempotent: true, createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
  await producer.connect();
  for await (const line of createInterface({ input: process.stdin })) {
    await producer.send({ topic, compression: kafkajs.CompressionTypes.GZIP, messages: [{ key: line, value: line }] });
  }
  await producer.disconnect();
}

async function consume(kafka, topic, groupId, count) {
  // Each round of fetches waits for the slowest broker, which by default holds an idle one for 5 seconds.
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 200 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  const seen = new Set();
  const uncommitted = new Map();
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.COMMIT_OFFSETS, ({ payload }) => {
      for (const { partition, offset } of payload.topics[0].partitions) {
        if (uncommitted.get(Number(partition)) < Number(offset)) {
          uncommitted.delete(Number(partition));
        }
      }
      if (seen.size >= Number(count) && uncommitted.size === 0) {
        resolve();
      }
    });
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
    const eachMessage = async ({ partition, message }) => {
      process.stdout.write(`${partition} ${message.value}\n`);
      seen.add(`${message.value}`);
      uncommitted.set(partition, Number(message.offset));
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  await consumer.disconnect();
}

const [verb, servers, ...rest] = process.argv.slice(2);
const logCreator = () => (entry) => process.stderr.write(`${JSON.stringify(entry.log)}\n`);
await { produce, consume }[verb](new kafkajs.Kafka({ brokers: servers.split(","), logCreator }), ...rest);
