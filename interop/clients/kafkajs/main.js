// Has kafkajs join a group, take a number of records, commit exactly those, and leave.

import { once } from "node:events";
import process from "node:process";
import { createInterface } from "node:readline";
import kafkajs from "kafkajs";

/** @typedef {{topic: string, group: string, count: number}} Request */
/** @typedef {{partition: number, offset: number, value: string}} Taken */

/**
 * @param {import("kafkajs").Consumer} consumer
 * @param {number} count
 * @returns {Promise<Taken[]>}
 */
function take(consumer, count) {
  /** @type {Taken[]} */
  const taken = [];
  return new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
    consumer
      .run({
        autoCommit: false,
        eachMessage: async ({ partition, message }) => {
          if (taken.length < count) {
            taken.push({ partition, offset: Number(message.offset), value: String(message.value) });
          }
          if (taken.length === count) {
            resolve(taken);
          }
        },
      })
      .catch(reject);
  });
}

/**
 * @param {string} bootstrap
 * @param {Request} request
 * @returns {Promise<Taken[]>}
 */
async function takeAndCommit(bootstrap, { topic, group, count }) {
  const kafka = new kafkajs.Kafka({
    brokers: [bootstrap],
    logLevel: kafkajs.logLevel.WARN,
    // The default logger writes to standard output, which is for the reply.
    logCreator: () => (entry) => process.stderr.write(`${JSON.stringify(entry.log)}\n`),
  });
  // Leaving waits for the fetch in flight.
  const consumer = kafka.consumer({ groupId: group, maxWaitTimeInMs: 50 });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  const taken = await take(consumer, count);
  const next = new Map(taken.map(({ partition, offset }) => [partition, String(offset + 1)]));
  const offsets = [...next].map(([partition, offset]) => ({ topic, partition, offset }));
  await consumer.commitOffsets(offsets);
  await consumer.disconnect();
  return taken;
}

const [line] = await once(createInterface({ input: process.stdin }), "line");
const result = await takeAndCommit(process.argv[2], JSON.parse(line));
process.stdout.write(`${JSON.stringify({ result })}\n`);
