import { get, path } from "./api.js";
import { h } from "./dom.js";
import { when } from "./format.js";
import { link } from "./route.js";
import {
  empty,
  endpointLink,
  eventLink,
  filterBar,
  heading,
  marks,
  muted,
  pager,
  statusBadge,
  table,
  tabs,
} from "./ui.js";

export const COMMON_FILTERS = {
  endpointId: ["Endpoint", "any"],
  eventId: ["Event", "any"],
  fromDate: ["From (UTC)", "such as 2h ago"],
  toDate: ["To (UTC)", "now"],
};

export const isFiltered = (filters) => Object.keys(filters).length > 0;
export const noMatch = (page) =>
  empty(
    "Nothing matches",
    "Try fewer filters, or a longer time.",
    h("a.button", { href: link(page) }, "Clear the filters"),
  );

function lastAnswer({ lastError, lastStatus, reason }) {
  return lastError ?? (lastStatus ? `HTTP ${lastStatus}` : muted(reason ?? "–"));
}

export const deliveries = {
  title: "Deliveries",
  load: ({ project, filters }) => get(path`/deliveries/projects/${project}`, filters),
  show: (page, { filters }) => [
    heading("Deliveries", "An event on its way to one endpoint. Newest first."),
    tabs("status", [
      ["", "All"],
      ["PENDING", "Pending"],
      ["SUCCESS", "Delivered"],
      ["DLQ", "Dead"],
      ["SKIPPED", "Skipped"],
    ]),
    filterBar(COMMON_FILTERS),
    page.content.length
      ? table(page.content, "id", {
          Event: (d) => [eventLink(d.eventId), h("small.muted", d.eventType)],
          Status: (d) => [statusBadge(d), marks(d)],
          Endpoint: (d) => [endpointLink(d.endpointId), h("small.muted", d.orderingKey)],
          Number: (d) => d.sequenceNumber || muted("–"),
          Attempts: (d) => d.attemptCount,
          "Last answer": lastAnswer,
          Created: (d) => when(d.createdAt),
        })
      : isFiltered(filters)
        ? noMatch("deliveries")
        : empty("No deliveries yet", [
            "Send an event with ",
            h("code", "railhook-streams send"),
            " or ",
            h("code", "POST /api/v1/events"),
            ", and it appears here.",
          ]),
    pager(page),
  ],
};
