/** An answer, drawn as the reports draw it. */

import type { Answer, TreeNode } from "./api.ts";
import { bar, type Child, h, section } from "./dom.ts";
import { capital, chance, headline, isDeclined, STATUS } from "./words.ts";

/** A call of so few letters fits one line of the room screen in its largest type. */
const SHORT_CALL = 9;

export function verdict(answer: Answer, ...more: Child[]): HTMLElement {
  const { status, explanation, examined = 1 } = answer;
  const share = examined < 0.001 ? "Less than 0.1" : (100 * examined).toFixed(1);
  return h(
    "section",
    `verdict ${status ?? "inadequate"}`,
    h("p", "status", status ? STATUS[status] : answer.prediction && "Prediction"),
    h("h1", headline(answer).length <= SHORT_CALL ? "short" : "", headline(answer)),
    explanation && h("p", "explanation", capital(explanation)),
    examined < 1 && h("p", "partial", bar(examined), h("b", "", `${share}% of the slide was examined`)),
    ...more,
  );
}

/** A declined case's figures get no bars and no emphasis, as they support no diagnosis. */
export function tree(answer: Answer): HTMLElement {
  const stands = !isDeclined(answer);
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

export function patterns({ patterns = {}, predominant, grade, grade_is_borderline }: Answer): Child {
  if (!predominant) return null;
  const graded = grade ? `; IASLC grade ${grade}${grade_is_borderline ? " (borderline)" : ""}` : "";
  const shares = Object.entries(patterns).filter(([, share]) => share >= 0.005);
  const row = ([name, share]: [string, number]): HTMLElement => {
    const figure = h("span", "chance", `${Math.round(100 * share)}%`);
    return h("li", "", h("div", name === predominant ? "followed" : "", h("span", "name", name), bar(share), figure));
  };
  const summary = h("p", "", `Predominantly ${predominant}${graded}.`);
  return section("Growth patterns, by share of the tumour", summary, h("ul", "tree", ...shares.map(row)));
}
