/** What every view has around it. */

import { type Child, h } from "./dom.ts";
import { choiceQuery } from "./order.ts";

export const caseLink = (key: string): string => `#case/${encodeURIComponent(key)}${choiceQuery()}`;
export const listLink = (): string => `#cases${choiceQuery()}`;

export function header(synthetic: boolean, ...children: Child[]): HTMLElement {
  const title = "This shows how the tool works. It says nothing about real patients.";
  return h(
    "header",
    "",
    h("b", "brand", "lungscope"),
    h("nav", "", ...children),
    synthetic && h("span", { className: "synthetic", title }, "Model trained on synthetic data"),
    h("span", "research", "For research use only; not for clinical decisions."),
  );
}

export function cautions(heading: string, notes: string[]): Child {
  const items = notes.map((note) => h("li", "", note));
  return notes.length > 0 && h("section", "cautions", h("h2", "", heading), h("ul", "", ...items));
}
