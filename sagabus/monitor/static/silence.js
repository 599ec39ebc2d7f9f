// Saying at once that a saga's tracker or a lock is silent. A request to it says so too, but only when its patience is over.
import { get } from "./api.js";
import { callout, h, region } from "./dom.js";

const notice = (service, loss) => service && callout("bad", `The ${service.kind === "lock" ? "lock" : "tracker of"} ${service.name} is not answering`,
  h("p", {}, `Until it is back, ${loss}. `, service.note));

export function silence(service, loss = "its runs cannot be read or repaired") {
  const part = region((silent) => notice(silent, loss));
  const isSilent = ({ name, kind, state }) => name === service && kind !== "participant" && state === "silent";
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
