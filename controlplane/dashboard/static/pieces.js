// Small parts that several panels share.

import { html, svg } from "./dom.js";
import { namespaceOf, percent, shortName } from "./format.js";

export const icon = (health, place = {}) =>
  svg("svg", { class: `icon ${health}`, width: 16, height: 16, role: "img", "aria-label": health, ...place },
    svg("use", { href: `#${health}-icon` }));

// `entry` is a Service, an edge or a route that has had requests.
export const encryptionWords = ({ encryption, encrypted }) =>
  ({ all: "encrypted", part: `${percent(encrypted)} encrypted`, none: "plain text" })[encryption];

export const lock = (entry, place = {}) =>
  svg("svg", { class: `lock ${entry.encryption}`, width: 12, height: 12, role: "img", "aria-label": encryptionWords(entry), ...place },
    svg("use", { href: `#${entry.encryption}-lock` }));

export const badge = (health) => html("span", { class: `badge ${health}` }, health);
export const policyName = (policy) => html("code", { class: "policy", title: "ResiliencePolicy" }, policy);
export const quiet = (...children) => html("span", { class: "quiet" }, children);
export const fullName = (name) => [namespaceOf(name) && quiet(`${namespaceOf(name)}/`), shortName(name)];

// With `inline`, a run of actions from one policy names it once.
export function actionList(actions, inline = false) {
  return html("ul", { class: "actions" }, actions.map(({ text, routes, policies }, index) =>
    html("li", {},
      html("span", {}, text, routes.length === 1 && routes[0] !== "default" && quiet(" on ", routes[0])),
      !(inline && String(policies) === String(actions[index + 1]?.policies)) && policies.map(policyName))));
}
