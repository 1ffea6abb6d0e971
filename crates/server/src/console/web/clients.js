// Who uses the cluster, and how much.

import { h } from "./dom.js";
import { bytes, counted, empty, heading, link, nothing, number, pager, pill, searchBox, table, topicLink } from "./parts.js";

const rate = (value, unit = "") => `${value > 0 && value < 10 ? value.toFixed(1) : number(value)}${unit}/s`;

function who({ client_id: id, user, address, software, software_version: version }) {
  const name = id === null ? h("span.absent", "all other client ids") : id || h("span.absent", "no client id");
  return [name, h("small", user ? `${user} at ${address}` : address), software && h("small", `${software} ${version}`)];
}

function troubles({ per_second: { errors, throttled_ms: throttled }, last_error: lastError }) {
  const pills = [errors > 0 && pill("bad", rate(errors, " errors")), throttled > 0 && pill("warn", `throttled ${rate(throttled, " ms")}`)];
  return pills.some(Boolean) ? [pills, errors > 0 && lastError && h("small", lastError)] : "–";
}

function topics({ topics: used, omitted_topics: omitted }) {
  const verbs = ({ writes, reads }) => [writes && "writes", reads && "reads"].filter(Boolean).join(" and ");
  const lines = used.map((it) => h("div", h("span.note", `${verbs(it)} `), topicLink(it.name)));
  return lines.length ? [lines, omitted > 0 && h("small", `and ${number(omitted)} more`)] : "–";
}

const batchSize = ({ batch_size: size }) => (size === null ? "–" : bytes(size));
const acks = (client) => (client.acks === null ? "–" : pill(client.acks === "all" ? "plain" : "warn", client.acks));

export const producerTable = (rows) =>
  table(
    ["Client", ">Bytes in", ">Batch size", "Acks", "Trouble"],
    rows.map((it) => [who(it), `${bytes(it.of_topic.bytes_in_per_second)}/s`, batchSize(it), acks(it), troubles(it)]),
  );

export const missingClients = ({ unanswered = [], omitted = 0 }) => [
  unanswered.length > 0 && h("p.card.banner.bad", `The clients of broker ${unanswered.join(", ")} are missing here, for lack of an answer.`),
  omitted > 0 && h("p.note", `The brokers leave out at least ${counted(omitted, "quieter client")}. To find one, filter with `, h("code", "highwater clients list"), "."),
];

export const clients = {
  title: "Clients",
  intervalMs: 2000,
  load: (get, params) => get("clients", params),
  view: (page, { params }) => [
    heading(params.topic ? ["Clients of ", topicLink(params.topic)] : "Clients", params.topic && link("All clients", "clients"), searchBox(params, "Search clients")),
    page.total
      ? table(
          ["*Client", ">Connections", ">Requests", ">Bytes in", ">Bytes out", ">Batch size", "Acks", "Trouble", "*Topics"],
          page.rows.map((it) => [
            who(it),
            number(it.connections),
            rate(it.per_second.requests),
            `${bytes(it.per_second.bytes_in)}/s`,
            `${bytes(it.per_second.bytes_out)}/s`,
            batchSize(it),
            acks(it),
            troubles(it),
            topics(it),
          ]),
        )
      : page.problem
        ? empty(page.problem)
        : nothing(params, "clients"),
    pager(page),
    missingClients(page),
    h("p.note", "The busiest come first, and rates are averages over ten seconds. To act on a client, see ", h("code", "highwater clients --help"), "."),
  ],
};
