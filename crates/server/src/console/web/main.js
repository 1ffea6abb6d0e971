// Finds the page in the address, keeps it up to date, and carries out what the user does.

import { remember } from "./chart.js";
import { clients } from "./clients.js";
import { backups, mirror, mirrors } from "./copies.js";
import { h, show } from "./dom.js";
import { group, groups } from "./groups.js";
import { overview } from "./overview.js";
import { partition, partitions } from "./partitions.js";
import { counted, empty, heading, healthPills, href, link, pill, pillLink, query } from "./parts.js";
import { records } from "./records.js";
import { check, events, finding, whatIf } from "./reports.js";
import { topic, topics } from "./topics.js";

/**
 * A page has a `title`, a `load` and a `view`, and may have:
 * - `under`: the tab that it belongs to, if it has none of its own;
 * - `isComplete`: whether an address has all that the page needs;
 * - `intervalMs`: how often it is loaded;
 * - `loadsOnceFor`: for a page that is costly to load, the parameters whose change loads it again;
 * - `failed`: what it shows around an error.
 * @type {Map<string, any>}
 */
const PAGES = new Map(
  Object.entries({ "": overview, topics, topic, records, partitions, partition, groups, group, clients, mirrors, mirror, backups, events, check, finding, "what-if": whatIf }),
);
const INTERVAL_MS = 400;
const TOAST_MS = 6000;
/** A server that hangs must not leave the last good news on the page. */
const PATIENCE_MS = 8000;

/** @returns {HTMLElement} */
const find = (selector) => document.querySelector(selector);

/** `round` tells a late answer that it has been overtaken. */
const state = { round: 0, timer: 0, toastTimer: 0, isPaused: false, lab: null, user: null, kept: null, hasClickActed: false };

/** Stands in for a page whose address is wrong, as that of a link which a chat or a mail has cut off. */
const brokenLink = (under) => ({
  title: "Incomplete link",
  under,
  load: () => null,
  view: () => [heading("This link is incomplete"), empty("Part of its address is missing or wrong. Go on from ", link(PAGES.get(under).title, under), ".")],
});

function route() {
  const [, name, search] = location.hash.match(/^#?\/?([^?]*)(.*)/);
  const params = Object.fromEntries(new URLSearchParams(search));
  const page = PAGES.get(name);
  if (!page) return { name, params, page: brokenLink("") };
  return { name, params, page: !page.isComplete || page.isComplete(params) ? page : brokenLink(page.under ?? name) };
}

async function call(path, options) {
  const response = await fetch(`api/${path}`, options);
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response.json();
}

const get = (path, params = {}) => call(path + query(params), { signal: AbortSignal.timeout(path === "overview" || path === "lab" ? PATIENCE_MS : PATIENCE_MS * 3) });
const post = (path, body, headers = {}) => call(path, { method: "POST", body: JSON.stringify(body), headers });

function verdict(cluster) {
  if (!cluster.is_live) return pillLink("bad", "no broker answers", "");
  const { offline, under_min_isr, stalled, under_replicated } = cluster.partitions;
  const down = cluster.nodes.filter((it) => it.broker?.state === "down" || it.broker?.answers === false || it.controller === "down").length;
  const troubles = [
    cluster.active_controller === null && pillLink("bad", "no active controller", "check"),
    cluster.losses > 0 && pillLink("bad", "records lost", "check"),
    down > 0 && pillLink("bad", `${counted(down, "node")} down`, ""),
    offline + under_min_isr + stalled + under_replicated > 0 && healthPills(cluster.partitions),
  ];
  if (troubles.some(Boolean)) return troubles;
  return cluster.problems.length ? pillLink("warn", counted(cluster.problems.length, "problem"), "") : pill("good", "healthy");
}

function showFrame() {
  const { name, page } = route();
  const tab = ([id, it]) => h("a", { href: href(id), "aria-current": id === (page.under ?? name) && "page" }, it.title);
  document.title = `${page.title} · Highwater`;
  show(find("nav"), [...PAGES].filter(([, it]) => !it.under).map(tab));
  show(
    find("#tools"),
    h("button", { "data-do": "pause", "aria-pressed": String(state.isPaused) }, "Pause"),
    h("button", { "data-do": "theme" }, isDark() ? "Light" : "Dark"),
    state.user && h("button", { "data-do": "logout" }, `Log out ${state.user}`),
  );
}

function loginForm() {
  const field = (label, attributes) => h("label", label, h("input", { required: true, ...attributes }));
  return h(
    "form.card.login",
    { "data-form": "login" },
    h("h1", "Log in"),
    h("p", "Use the name and password of a Kafka user. You will see what its ACLs allow."),
    field("Name", { name: "name", autocomplete: "username" }),
    field("Password", { name: "password", type: "password", autocomplete: "current-password" }),
    h("button", "Log in"),
  );
}

function load(name, page, params) {
  const key = page.loadsOnceFor && href(name, page.loadsOnceFor(params));
  if (key && state.kept?.key === key) return state.kept.loading;
  // A page that fails must not take the header with it.
  const loading = Promise.resolve(page.load(get, params)).then((data) => ({ data, error: null }), (error) => ({ data: null, error }));
  state.kept = { key, loading };
  if (key) find("main").ariaBusy = "true";
  return loading;
}

async function refresh() {
  clearTimeout(state.timer);
  const [round, { name, params, page }] = [++state.round, route()];
  const problem = (error) => h("p.card.banner.bad.sentence", { role: "alert" }, error.message);
  try {
    const loading = load(name, page, params);
    const cluster = await get("overview");
    if (round === state.round) show(find("#verdict"), verdict(cluster));
    const [lab, { data, error }] = await Promise.all([cluster.has_lab ? get("lab") : null, loading]);
    if (round !== state.round) return;
    Object.assign(state, { lab, user: cluster.user });
    remember(cluster);
    const context = { cluster, lab, params };
    show(
      find("main"),
      h("p.card.banner.bad.outage", { hidden: cluster.is_live }, "No broker answers, so this is the last that one said."),
      h("div", { "data-key": name }, error ? [page.failed?.(context), problem(error)] : page.view(data, context)),
    );
    find("main").classList.remove("stale");
    find("main").ariaBusy = null;
  } catch (error) {
    if (round !== state.round) return;
    find("main").ariaBusy = null;
    const isLost = error.cause === undefined;
    find("main").classList.toggle("stale", isLost);
    show(find("#verdict"), isLost && pill("bad", "the console does not answer"));
    if (error.cause === 401) {
      state.user = null;
      show(find("main"), loginForm());
      return showFrame();
    }
    const isRefused = /AUTHORIZATION/.test(error.message);
    // A user whom the ACLs refuse must be able to make way for another.
    if (!isLost) show(find("main"), h("div", problem(error), isRefused && location.protocol === "https:" && h("p", h("button", { "data-do": "logout" }, "Log out"))));
    // Each further try would be a line in the audit log.
    if (isRefused) return showFrame();
  }
  showFrame();
  if (!state.isPaused && !document.hidden) state.timer = setTimeout(refresh, page.intervalMs ?? INTERVAL_MS);
}

function setParam(param, value) {
  const { name, params } = route();
  // Any change but the turn of a page makes a new list, which is shown from its start.
  const start = param.endsWith("from") ? {} : { from: "" };
  history.replaceState(null, "", href(name, { ...params, ...start, [param]: value }));
  refresh();
}

function toast(tone, text) {
  show(find("#toast"), h(`p.card.banner.${tone}`, text));
  clearTimeout(state.toastTimer);
  state.toastTimer = setTimeout(() => show(find("#toast")), TOAST_MS);
}

async function order(action, target) {
  if (action === "wipe" && !confirm(`Erase all data on ${target}?`)) return;
  const delay = { slow: 500, "slow-disk": 300 }[action];
  const body = { action: delay ? { [action]: { delay_ms: delay } } : action, targets: [target] };
  await tellLab("lab", body);
}

/** Returns whether the lab has done it. */
async function tellLab(path, body) {
  const [tone, text] = await post(path, body, { "X-Highwater-Token": state.lab.token }).then(
    (done) => ["info", done.message],
    (error) => ["bad", error.message],
  );
  toast(tone, text);
  COMMANDS.reload();
  return tone === "info";
}

/** A field that is left empty is left out, unless it is a text area. */
function fieldsOf(form) {
  const valueOf = (it) => (it.type === "number" ? it.valueAsNumber : it.type === "datetime-local" ? new Date(it.value).getTime() : it.value);
  const filled = [...form.elements].filter((it) => it.name && (it.value !== "" || it.type === "textarea"));
  return Object.fromEntries(filled.map((it) => [it.name, valueOf(it)]));
}

const FORMS = {
  login: (form) => post("login", Object.fromEntries(new FormData(form))).then(() => location.reload(), (error) => toast("bad", error.message)),
  async lab(form) {
    if (await tellLab(form.dataset.route, fieldsOf(form))) form.reset();
  },
  find(form) {
    const address = href(route().name, fieldsOf(form));
    if (address === location.hash) COMMANDS.reload();
    else location.hash = address;
  },
};

const isDark = () => (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
const applyTheme = () => document.documentElement.setAttribute("data-theme", localStorage.theme ?? "system");

const COMMANDS = {
  skip: () => find("main").focus(),
  logout: () => post("logout", {}).finally(() => location.reload()),
  reload() {
    state.kept = null;
    refresh();
  },
  pause() {
    state.isPaused = !state.isPaused;
    refresh();
  },
  theme() {
    localStorage.theme = isDark() ? "light" : "dark";
    applyTheme();
    showFrame();
  },
};

function closeMenus(keep) {
  for (const menu of document.querySelectorAll("details")) {
    if (!menu.open || !menu.closest(".controls") || menu === keep) continue;
    if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
    menu.open = false;
  }
}

const changesCluster = (target) => target instanceof Element && target.closest("[data-lab], [data-form=lab] button") !== null;

document.addEventListener("click", (event) => {
  const { target, detail: clicks } = event;
  if (!(target instanceof Element)) return;
  // The first click of a double click can put something else under the pointer: Start takes the place of Kill.
  if (clicks > 1 && (state.hasClickActed || changesCluster(target))) return event.preventDefault();
  state.hasClickActed = changesCluster(target);
  closeMenus(target.closest("summary")?.parentElement);
  const button = target.closest("button");
  if (!button || button.ariaDisabled) return;
  if (button.dataset.do) COMMANDS[button.dataset.do]();
  if (button.dataset.set) setParam(button.dataset.set, button.value);
  if (button.dataset.lab) order(button.dataset.lab, button.value);
});

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.dataset.param) {
    setParam(target.dataset.param, target.type === "checkbox" && !target.checked ? "" : target.value);
  }
});

const sending = new WeakSet();

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || sending.has(form)) return;
  sending.add(form);
  await FORMS[form.dataset.form](form);
  sending.delete(form);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeMenus();
  // A key that is held down would click again and again.
  if (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)) event.preventDefault();
  if (event.key === "/" && !document.activeElement.matches("input, textarea") && find("input[type=search]")) {
    event.preventDefault();
    find("input[type=search]").focus();
  }
});

document.addEventListener("visibilitychange", () => document.hidden || state.isPaused || refresh());

addEventListener("hashchange", () => {
  find("main").focus({ preventScroll: true });
  scrollTo(0, 0);
  showFrame();
  refresh();
});

applyTheme();
showFrame();
refresh();
