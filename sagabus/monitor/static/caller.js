// Who is signed in, and what they may do.
import { get } from "./api.js";
import { h, region } from "./dom.js";
import { askForToken } from "./token.js";

const NOBODY = { who: "", may: [], sign_in: "none" };
const ROLES = { repair: "may repair", payloads: "may view", view: "may view, without payloads", send: "may only send" };

const shown = region(signedIn, document.querySelector("#caller"));
let known;

// It is asked once for each token. A page can be read without it, so a failure only means another try.
export const caller = () => (known ??= get("me").catch(() => ((known = null), NOBODY)).then((me) => (shown.show(me), me)));

// Where no token has been given, a repair asks for one.
const mayUse = (role) => ({ may, sign_in }) => sign_in === "none" || may.includes(role);
export const [mayRepair, maySend, mayRead] = ["repair", "send", "payloads"].map(mayUse);

function signedIn({ who, may, sign_in }) {
  const role = Object.keys(ROLES).find((each) => may.includes(each));
  return [
    sign_in !== "none" && h("span", { class: "soft" }, who ? h("b", {}, who) : "This token", " ", ROLES[role] ?? "has no role"),
    h("button", { class: "plain", click: () => askForToken("Enter a token") }, "Enter a token"),
  ];
}

addEventListener("token", () => ((known = null), caller()));
shown.show(NOBODY);
caller();
