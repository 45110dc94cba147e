// What an operator can do about a delivery or an endpoint, wherever it is shown.

import { path, post } from "./api.js";
import { h } from "./dom.js";
import { due, milliseconds } from "./format.js";
import { dialog } from "./forms.js";
import { inProject } from "./route.js";
import { action, badge, facts } from "./ui.js";

export const waiting = (wait) =>
  h("p.wait", wait.message, wait.nextAttemptAt && [" The next attempt is ", due(wait.nextAttemptAt), "."]);

export const retryNow = (id) =>
  action(
    "Retry now",
    async () => {
      await post(path`/deliveries/${id}/retry-now`);
      return "The next attempt is due now.";
    },
    "primary",
  );

export const abandon = ({ id, eventId }) =>
  action("Abandon…", () =>
    dialog(
      "Abandon this delivery?",
      h(
        "p",
        h("code", eventId),
        " becomes a dead letter, and its lane moves on without it. You can redrive it later.",
      ),
      {
        verb: "Abandon",
        danger: true,
        submit: () => post(path`/deliveries/${id}/abandon`).then(() => `Abandoned ${eventId}.`),
      },
    ),
  );

export const enable = (endpointId, label = "Enable") =>
  action(
    label,
    async () => {
      await post(inProject(path`/endpoints/${endpointId}/enable`));
      return `${endpointId} is enabled, and its retries are due.`;
    },
    "primary",
  );

export const test = (endpointId) =>
  action("Test endpoint", async () => {
    const result = await post(inProject(path`/endpoints/${endpointId}/test`));
    dialog(`Test of ${endpointId}`, [
      h("p", result.success ? badge("good", "Passed") : badge("bad", "Failed"), " ", result.message),
      facts({
        Status: result.httpStatusCode,
        Took: milliseconds(result.latencyMs),
        Error: result.errorMessage,
      }),
      result.responseBody ? h("pre", result.responseBody) : null,
    ]);
  });

// The buttons that can help a pending delivery with what it waits for.
export function remedies(delivery, wait) {
  return [
    wait.reason === "disabled" && enable(delivery.endpointId, "Enable endpoint"),
    wait.reason === "failing" && enable(delivery.endpointId, "Resume endpoint"),
    wait.reason === "retry" && retryNow(delivery.id),
    ["retry", "failing"].includes(wait.reason) && test(delivery.endpointId),
    wait.reason !== "gap" && abandon(delivery),
  ];
}
