// Finds the page in the address, keeps it up to date, and carries out what the user does.

import { remember } from "./chart.js";
import { h, show } from "./dom.js";
import { group, groups, partition, partitions, topics } from "./lists.js";
import { overview } from "./overview.js";
import { counted, healthPills, href, pill, query } from "./parts.js";
import { check, events, whatIf } from "./reports.js";

/** @type {Map<string, any>} */
const PAGES = new Map(Object.entries({ "": overview, topics, partitions, partition, groups, group, events, check, "what-if": whatIf }));
const INTERVAL_MS = 400;
const TOAST_MS = 6000;
/** A server that hangs must not leave the last good news on the page. */
const PATIENCE_MS = 8000;

/** @returns {HTMLElement} */
const find = (selector) => document.querySelector(selector);

/** `round` tells a late answer that it has been overtaken. */
const state = { round: 0, timer: 0, toastTimer: 0, isPaused: false, lab: null, user: null };

function route() {
  const [name, search] = location.hash.replace(/^#\/?/, "").split("?");
  return { name: PAGES.has(name) ? name : "", params: Object.fromEntries(new URLSearchParams(search)) };
}

async function call(path, options) {
  const response = await fetch(`api/${path}`, options);
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response.json();
}

const get = (path, params = {}) => call(path + query(params), { signal: AbortSignal.timeout(path === "overview" || path === "lab" ? PATIENCE_MS : PATIENCE_MS * 3) });
const post = (path, body, headers = {}) => call(path, { method: "POST", body: JSON.stringify(body), headers });

function verdict(cluster) {
  if (!cluster.is_live) return pill("bad", "no broker answers");
  const { offline, under_min_isr, stalled, under_replicated } = cluster.partitions;
  const down = cluster.nodes.filter((it) => it.broker?.state === "down" || it.broker?.answers === false || it.controller === "down").length;
  const troubles = [
    cluster.active_controller === null && pill("bad", "no active controller"),
    cluster.losses > 0 && pill("bad", "records lost"),
    down > 0 && pill("bad", `${counted(down, "node")} down`),
    offline + under_min_isr + stalled + under_replicated > 0 && healthPills(cluster.partitions),
  ];
  if (troubles.some(Boolean)) return troubles;
  return cluster.problems.length ? pill("warn", counted(cluster.problems.length, "problem")) : pill("good", "healthy");
}

function showFrame() {
  const { name } = route();
  const page = PAGES.get(name);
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
    h("h1", "Log in"),
    h("p", "Use the name and password of a Kafka user. You will see what its ACLs allow."),
    field("Name", { name: "name", autocomplete: "username" }),
    field("Password", { name: "password", type: "password", autocomplete: "current-password" }),
    h("button", "Log in"),
  );
}

async function refresh() {
  clearTimeout(state.timer);
  const [round, { name, params }] = [++state.round, route()];
  const page = PAGES.get(name);
  const problem = (error) => h("p.card.banner.bad", { role: "alert" }, error.message);
  try {
    // A page that fails must not take the header with it.
    const loading = Promise.resolve(page.load(get, params)).then((data) => ({ data, error: null }), (error) => ({ data: null, error }));
    const cluster = await get("overview");
    if (round === state.round) show(find("#verdict"), verdict(cluster));
    const [lab, { data, error }] = await Promise.all([cluster.has_lab ? get("lab") : null, loading]);
    if (round !== state.round) return;
    Object.assign(state, { lab, user: cluster.user });
    remember(cluster);
    show(
      find("main"),
      h("p.card.banner.bad.outage", { hidden: cluster.is_live }, "No broker answers, so this is the last that one said."),
      h("div", { "data-key": name }, error ? problem(error) : page.view(data, { cluster, lab, params })),
    );
    find("main").classList.remove("stale");
  } catch (error) {
    if (round !== state.round) return;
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
  history.replaceState(null, "", href(name, { ...params, from: "", [param]: value }));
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
  await post("lab", body, { "X-Highwater-Token": state.lab.token }).then(
    (done) => toast("info", done.message),
    (error) => toast("bad", error.message),
  );
  refresh();
}

const isDark = () => (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
const applyTheme = () => document.documentElement.setAttribute("data-theme", localStorage.theme ?? "system");

const COMMANDS = {
  skip: () => find("main").focus(),
  logout: () => post("logout", {}).finally(() => location.reload()),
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
    if (!menu.open || menu === keep) continue;
    if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
    menu.open = false;
  }
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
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

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const login = Object.fromEntries(new FormData(document.forms[0]));
  post("login", login).then(() => location.reload(), (error) => toast("bad", error.message));
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeMenus();
  if (event.key === "/" && !(event.target instanceof HTMLInputElement) && find("input[type=search]")) {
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
