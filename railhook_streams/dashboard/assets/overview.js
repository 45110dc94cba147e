import { get, path } from "./api.js";
import { bars, durations } from "./charts.js";
import { h } from "./dom.js";
import { addEndpoint } from "./endpoint_forms.js";
import { number, plural, span, when } from "./format.js";
import { laneCard, legend } from "./lanes.js";
import { enable } from "./remedies.js";
import { inProject, link } from "./route.js";
import { badge, empty, endpointLink, section, table, tabs } from "./ui.js";

const SHOWN_LANES = 5;
const SHOWN_PROJECTS = 20;
const WINDOWS = [
  ["", "1 hour"],
  ["24", "24 hours"],
  ["168", "7 days"],
];
const FIRST_STEPS =
  "An endpoint is a URL that receives webhooks. Add one, subscribe it to some event types, and send an event.";
const LONG_WAIT_MS = 5 * 60_000;
const TROUBLES = {
  failing: ["warn", "Failing"],
  deferred: ["warn", "Deferred"],
  disabled: ["plain", "Disabled"],
};

function verdict(
  { blockedLanes, deadLetters, troubledEndpoints, oldestPendingAt, pending },
  { anyWorker, behind },
) {
  const oldest = oldestPendingAt && `The oldest has waited ${span(oldestPendingAt)}.`;
  const backlog = pending
    ? `${plural(pending, "delivery is", "deliveries are")} pending. ${oldest}`
    : "Nothing is pending.";
  if (anyWorker === false)
    return [
      "bad",
      "No worker is running",
      "Events wait in Kafka, and appear here once a worker has read them.",
    ];
  if (blockedLanes) return ["warn", `${plural(blockedLanes, "lane is", "lanes are")} blocked`, backlog];
  if (troubledEndpoints.length)
    return [
      "warn",
      `${plural(troubledEndpoints.length, "endpoint needs", "endpoints need")} attention`,
      backlog,
    ];
  if (pending && Date.now() - Date.parse(oldestPendingAt) > LONG_WAIT_MS)
    return ["warn", "Deliveries are waiting", backlog];
  if (deadLetters)
    return ["bad", `${plural(deadLetters, "dead letter waits", "dead letters wait")} for you`, backlog];
  return behind
    ? ["plain", "Too early to say", "History is still catching up."]
    : ["good", "All is well", backlog];
}

const count = (label, n, href) => h("a.count", { href }, h("strong", number(n)), h("span.muted", label));

function summary(state, status) {
  const [tone, title, detail] = verdict(state, status);
  return h(
    `div.card.summary.${tone}`,
    h("div.verdict", h("h1", { tabindex: -1 }, title), h("p.muted", detail)),
    count("Pending", state.pending, link("deliveries", null, { status: "PENDING" })),
    count("Blocked lanes", state.blockedLanes, link("lanes", null, { blocked: true })),
    count("Dead letters", state.deadLetters, link("dlq")),
  );
}

const charts = (points) =>
  h(
    "div.charts",
    bars("Delivered", points, [{ key: "delivered", name: "deliveries", tone: "good" }]),
    bars("Failed attempts", points, [
      { key: "failedAttempts", name: "attempts", tone: "warn" },
      { key: "deadLetters", name: "dead letters", tone: "bad" },
    ]),
    durations("Response time, latest median", points, [
      { key: "p50Ms", name: "median", tone: "busy" },
      { key: "p95Ms", name: "p95", tone: "plain" },
    ]),
  );

const blocked = ({ content, totalElements }) =>
  section(
    "Blocked lanes",
    content.length > 0 && legend(),
    content.length
      ? content.map(laneCard)
      : empty(
          "No lane is blocked",
          "A lane appears here when its head fails an attempt, or when it waits on a gap.",
        ),
    totalElements > content.length &&
      h("p", h("a", { href: link("lanes", null, { blocked: true }) }, `See all ${number(totalElements)}`)),
  );

const troubled = (endpoints) =>
  section(
    "Endpoints that need attention",
    null,
    table(endpoints, "endpointId", {
      Endpoint: (e) => endpointLink(e.endpointId),
      State: (e) => badge(...TROUBLES[e.state]),
      Pending: (e) => number(e.pending),
      Action: (e) => enable(e.endpointId, e.state === "disabled" ? "Enable" : "Resume"),
    }),
  );

const elsewhere = (projects) =>
  section(
    "Other projects that need attention",
    null,
    table(projects.slice(0, SHOWN_PROJECTS), "projectId", {
      Project: ({ projectId }) => h("a.id", { href: path`#/${projectId}/overview` }, projectId),
      "Blocked lanes": (project) => number(project.blockedLanes),
      "Dead letters": (project) => number(project.deadLetters),
    }),
  );

const notices = (rows) =>
  section(
    "Notices",
    null,
    table(rows, "at", {
      When: (notice) => when(notice.at),
      Endpoint: (notice) => endpointLink(notice.endpointId),
      What: (notice) => notice.message,
    }),
  );

export const overview = {
  title: "Overview",
  load: ({ filters }) =>
    Promise.all([
      get(inProject("/overview"), { hours: filters.hours }),
      get(inProject("/lanes"), { blocked: true, size: SHOWN_LANES }),
      get(inProject("/history")),
      get("/attention"),
    ]),
  show: ([state, lanes, status, attention], { project }) => {
    const others = attention.filter(({ projectId }) => projectId !== project);
    return [
      summary(state, status),
      state.endpoints
        ? [section("Activity", tabs("hours", WINDOWS), charts(state.activity)), blocked(lanes)]
        : empty("This project has no endpoints yet", FIRST_STEPS, addEndpoint()),
      state.troubledEndpoints.length > 0 && troubled(state.troubledEndpoints),
      others.length > 0 && elsewhere(others),
      state.notices.length > 0 && notices(state.notices),
    ];
  },
};
