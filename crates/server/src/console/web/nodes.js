// Racks and their nodes, with the lab's controls where there is a lab.

import { h } from "./dom.js";
import { counted, link, number, pill } from "./parts.js";

const FAULTS = [
  ["kill", "Kill", "End the process at once"],
  ["stop", "Stop", "Hand over, then stop cleanly"],
  ["freeze", "Freeze", "Pause the process"],
  ["isolate", "Isolate", "Cut it off from other nodes"],
  ["slow", "Slow", "Delay its traffic by 500 ms"],
  ["stutter", "Stutter", "Pause it for 300 ms in every 400"],
  ["slow-disk", "Slow disk", "Make each sync take 300 ms"],
  ["fill", "Fill disk", "Leave no room on its disk"],
  ["power-cut", "Cut power", "Lose what is not synced"],
  ["wipe", "Wipe", "Erase its disk"],
];

const CONTROLLER_TONES = { active: "good", standby: "good", observer: "plain", down: "bad", unknown: "warn" };

const isTroubled = (machine) => machine.state !== "running" || machine.isolated || machine.delay_ms > 0 || machine.sync_delay_ms > 0 || machine.disk_full;

function controls(target, name, machines) {
  const button = (action, text, ...more) =>
    h("button", { "data-lab": action, value: target, "aria-label": `${text} ${name}` }, more.length ? h("b", text) : text, more);
  const isDown = machines.every((it) => it.pid === null);
  const [action, text] = !machines.some(isTroubled) ? ["kill", "Kill"] : isDown ? ["heal", "Start"] : ["heal", "Heal"];
  const faults = FAULTS.filter(([it]) => !isDown || it === "power-cut" || it === "wipe");
  const menu = h("div.card", faults.map(([it, label, help]) => button(it, label, h("small", help))));
  return h("div.controls", button(action, text), h("details", h("summary", { "aria-label": `Faults for ${name}` }, "More"), menu));
}

/** What the cluster thinks of a node: a tone and a word. */
function standing({ broker, controller }) {
  if (!broker) return [CONTROLLER_TONES[controller], controller];
  if (broker.state === "down") return ["bad", "down"];
  if (!broker.answers) return ["warn", "not answering"];
  if (broker.state === "stopping") return ["warn", "stopping"];
  if (broker.impairment) return ["warn", broker.impairment];
  return broker.load.in_sync < broker.load.replicas ? ["warn", "catching up"] : ["good", "up"];
}

function card(node, machine) {
  const { id, broker, controller } = node;
  const name = `${broker ? "broker" : "controller"} ${id}`;
  const [tone, word] = machine?.pid === null ? ["bad", "down"] : standing(node);
  const marks = [
    node.standing,
    broker && controller && `controller: ${controller}`,
    machine && machine.state !== "running" && machine.state,
    machine?.isolated && "isolated",
    machine?.delay_ms > 0 && `slow by ${machine.delay_ms} ms`,
    machine?.sync_delay_ms > 0 && `syncs slow by ${machine.sync_delay_ms} ms`,
    machine?.disk_full && "disk full",
  ];
  const figure = (value, label) => h("div", h("dt", label), h("dd", broker.answers || broker.state === "down" ? value : "–"));
  return h(
    `div.card.node.${tone}`,
    { "data-key": name },
    h("div.title", h("h4", name), pill(tone, word), marks.filter(Boolean).map((it) => pill("plain", it))),
    broker
      ? h(
          "dl",
          figure(number(broker.load.leaders), "leads"),
          figure(`${number(broker.load.in_sync)}/${number(broker.load.replicas)}`, "in sync"),
          figure(number(broker.rate.records_in), "records/s"),
        )
      : h("p", "Elects leaders, and keeps the metadata."),
    h("div.foot", link("What if it fails?", "what-if", { lose: JSON.stringify([String(id)]) }), machine && controls(id, name, [machine])),
  );
}

export function racks({ nodes }, lab) {
  const groups = new Map();
  for (const node of nodes) {
    const title = node.rack !== null ? `rack ${node.rack}` : node.broker ? "no rack" : "quorum";
    groups.set(title, [...(groups.get(title) ?? []), node]);
  }
  const machine = (node) => lab?.nodes.find((it) => it.id === node.id);
  const box = ([title, members]) => {
    const machines = members.map(machine).filter(Boolean);
    const isRack = members[0].rack !== null && members.length > 1;
    const tools = isRack && machines.length > 0 ? controls(`rack:${members[0].rack}`, title, machines) : null;
    const cards = members.map((it) => card(it, machine(it)));
    return h("div.rack", h("div.heading", h("h3", title), tools ?? (members.length > 1 && h("small", counted(members.length, "node")))), cards);
  };
  const place = (title) => (title.startsWith("rack ") ? `0${title}` : `1${title}`);
  return h("div.racks", [...groups].sort(([a], [b]) => place(a).localeCompare(place(b), "en", { numeric: true })).map(box));
}
