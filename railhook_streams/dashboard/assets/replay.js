import { post } from "./api.js";
import { h } from "./dom.js";
import { bytes, plural, utc } from "./format.js";
import { dialog, field, form, given, pair } from "./forms.js";
import { go, inProject, link } from "./route.js";
import { facts, heading, toast } from "./ui.js";

const deliveries = (n) => plural(n, "delivery", "deliveries");

async function estimate(values) {
  const {
    estimatedDeliveries: n,
    fromDate,
    toDate,
    ...found
  } = await post(inProject("/replay/estimate"), given(values));
  // "2h ago" moves on while the dialog is open, so the replay takes the times that were shown.
  const submit = async () => {
    const done = await post(inProject("/replay"), { ...given(values), fromDate, toDate });
    toast(`Replaying ${deliveries(done.deliveriesCreated)}.`);
    go(link("deliveries"));
  };
  dialog(
    n ? `Replay ${deliveries(n)}?` : "Nothing to replay",
    [
      facts({
        From: utc(fromDate),
        To: utc(toDate),
        Endpoints: found.endpoints,
        Size: bytes(found.sizeBytes),
      }),
      found.warning && h("p.banner", found.warning),
      h(
        "p",
        n
          ? "Receivers see these as new deliveries. This cannot be undone."
          : "No event in this range is wanted by a subscription of today.",
      ),
    ],
    n ? { verb: "Replay", submit } : {},
  );
}

export const replay = {
  title: "Replay",
  show: (_, { filters }) => [
    heading(
      "Replay",
      "Deliver the events of a time range again, with new ids and numbers, behind what already waits.",
    ),
    h(
      "div.card.narrow",
      form(
        [
          pair(
            field("fromDate", "From (UTC)", {
              required: true,
              placeholder: "such as 2h ago",
              hint: "Or yesterday, or 2026-03-04 15:30.",
            }),
            field("toDate", "To (UTC)", { placeholder: "now" }),
          ),
          pair(
            field("endpointId", "Endpoint", { placeholder: "all", value: filters.endpointId }),
            field("eventType", "Event type", { placeholder: "all", hint: "Such as order.*" }),
          ),
        ],
        h("button.primary", "Estimate"),
        estimate,
      ),
    ),
  ],
};
