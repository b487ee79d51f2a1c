/** An answer, drawn as the reports draw it. */

import type { Answer, Growth, TreeNode } from "./api.ts";
import { bar, type Child, h, section } from "./dom.ts";
import { capital, chance, count, headline, isDeclined, rounded, STATUS, share } from "./words.ts";

/** A call of so few letters fits one line of the room screen in its largest type. */
const SHORT_CALL = 9;

/** Whether it lacks a call after a part of the slide went unread, so that its probabilities understate a tumour. */
const mayHideTumour = ({ status, call, examined = 1 }: Answer): boolean => examined < 1 && status !== null && !call;

export function verdict(answer: Answer, ...more: Child[]): HTMLElement {
  const { status, not_ruled_out = [], examined = 1 } = answer;
  // A cohort's table has no explanation, which would name these classes.
  const passedOver = not_ruled_out.length > 0 && `Too few training patients to rule out: ${not_ruled_out.join(", ")}.`;
  const explanation = answer.explanation || passedOver;
  const part = examined < 0.001 ? "Less than 0.1%" : share(examined);
  const risk = mayHideTumour(answer) && ". A tumour in the rest cannot be ruled out.";
  return h(
    "section",
    `verdict ${status ?? "inadequate"}`,
    h("p", "status", status ? STATUS[status] : answer.prediction && "Prediction"),
    h("h1", headline(answer).length <= SHORT_CALL ? "short" : "", headline(answer)),
    examined < 1 && h("p", "partial", bar(examined), h("b", "", `${part} of the slide was examined`, risk)),
    explanation && h("p", "explanation", capital(explanation)),
    ...more,
  );
}

/** Probabilities that support no diagnosis get no bars and no emphasis. */
export function tree(answer: Answer): HTMLElement {
  const stands = !isDeclined(answer) && !mayHideTumour(answer);
  const item = (node: TreeNode): HTMLElement =>
    h(
      "li",
      "",
      h(
        "div",
        node.followed && stands ? "followed" : "",
        h("span", "name", node.name, node.possible && stands && h("span", "tag", "not ruled out")),
        stands && bar(node.probability),
        h("span", "chance", chance(node.probability)),
      ),
      node.children.length > 0 && h("ul", "", ...node.children.map(item)),
    );
  return h("ul", "tree", ...answer.tree.map(item));
}

export function probabilities(answer: Answer): Child {
  const warning =
    isDeclined(answer) && h("p", "warning", "Do not rely on these probabilities: they support no diagnosis.");
  return answer.tree.length > 0 && section("Probabilities", warning, tree(answer));
}

export function patterns({ patterns = {}, predominant, grade, grade_is_borderline, grade_notes = [] }: Growth): Child {
  if (!predominant) return null;
  const graded = grade ? `; IASLC grade ${grade}${grade_is_borderline ? " (borderline)" : ""}` : "";
  const shares = Object.entries(patterns).filter(([, part]) => part >= 0.005);
  const row = ([name, part]: [string, number]): HTMLElement => {
    const cells = [h("span", "name", name), bar(part), h("span", "chance", share(part))];
    return h("li", "", h("div", name === predominant ? "followed" : "", ...cells));
  };
  return section(
    "Growth patterns, by share of the tumour",
    h("p", "", `Predominantly ${predominant}${graded}.`),
    h("ul", "tree shares", ...shares.map(row)),
    h("p", "note", grade_notes.join(" ")),
  );
}

/** The tumour's area, and how many tiles were read closely. */
export function tissue({ tumour, tiles = 0, tiles_read_closely }: Answer): Child {
  const areas =
    tumour?.tumour_mm2 != null && ` (${rounded(tumour.tumour_mm2)} of ${rounded(tumour.tissue_mm2 ?? 0)} mm²)`;
  const lines = [
    tumour && h("p", "", h("b", "", share(tumour.tumour_share)), " of the area looks malignant", areas, "."),
    tumour && h("p", "note", "This is a share of area, not of cells."),
    tiles_read_closely !== undefined &&
      h(
        "p",
        "note",
        `${count(tiles_read_closely)} of ${count(tiles)} tiles were read closely; the maps estimate the rest.`,
      ),
  ];
  return lines.some(Boolean) && section("Tissue", ...lines);
}
