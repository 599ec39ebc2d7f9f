// Saying at once that a saga's tracker is silent. A request to it says so too, but only when its patience is over.
import { get } from "./api.js";
import { callout, h, region } from "./dom.js";

const notice = (tracker) => tracker && callout("bad", `The tracker of ${tracker.name} is not answering`,
  h("p", {}, "Only it knows the runs, so they cannot be read or repaired until it is back. ", tracker.note));

export function silence(saga) {
  const part = region(notice);
  const isSilent = ({ name, kind, state }) => name === saga && kind === "tracker" && state === "silent";
  const check = () => get("services").then(({ services }) => part.show(services.find(isSilent)), () => part.show(null));
  // Gives what `request` gives, and keeps the notice true meanwhile.
  async function during(request) {
    const timer = setInterval(check, 1000);
    try {
      const answer = await request;
      part.show(null);
      return answer;
    } finally {
      clearInterval(timer);
    }
  }
  return [part, during];
}
