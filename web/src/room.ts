/** The room screen: one slide's answer, large, and never mistakable for another's. */

import { tree, verdict } from "./answer.ts";
import { type Answer, ask, type Finished, type Room, type TreeNode, type Waiting } from "./api.ts";
import { bar, type Child, fill, h } from "./dom.ts";
import { caseLink, header } from "./frame.ts";
import { AnswerQueue } from "./hold.ts";
import { ago, capital, count, headline, isDeclined, STATUS, sentence } from "./words.ts";

const POLL_MS = 400;
/** A server that is silent for this long is taken for gone. */
const SILENCE_MS = 8000;

const SMALLEST_TYPE = 0.5;
const age = (line: Finished): number => (Date.now() - (line.time ?? 0)) / 1000;

function notice(tone: string, status: string, title: string, ...more: Child[]): HTMLElement {
  return h("section", `verdict ${tone}`, h("p", "status", status), h("h1", "", title), ...more);
}

/** The tree without the branches of what is all but ruled out, which leaves room for large type. */
function outline(answer: Answer): HTMLElement {
  const prune = (nodes: TreeNode[]): TreeNode[] =>
    nodes.map((node) => ({ ...node, children: node.probability < 0.01 ? [] : prune(node.children) }));
  return tree({ ...answer, tree: prune(answer.tree) });
}

const who = (name: string, when?: string): HTMLElement => h("p", "who", h("b", "", name), when);

function reading({ file, read, tiles, answer }: NonNullable<Room["reading"]>): Child[] {
  const progress = h("p", "partial", bar(read / Math.max(tiles, 1)), `${count(read)} of ${count(tiles)} tiles`);
  if (!answer?.prediction) return [who(file), notice("pending", "Reading", "Finding the cells…")];
  const title = `Leaning to ${answer.prediction}`;
  const caveat = h("p", "explanation", "This may change, and the slide may still be declined.");
  return [who(file), notice("pending", "Reading · not a result yet", title, progress, caveat), outline(answer)];
}

function finished(line: Finished): Child[] {
  const { answer } = line;
  const notes = answer.notes.map((note) => h("p", "caution", note));
  return [
    who(line.file ?? line.case, ago(age(line))),
    verdict(answer, ...notes),
    !isDeclined(answer) && answer.tree.length > 0 && outline(answer),
  ];
}

function unanswered({ stage, cause }: Waiting): HTMLElement {
  if (!cause) return notice("pending", "Receiving", "The slide is arriving…");
  const title = stage === "repeated" ? "This slide was sent before" : "This slide cannot be read";
  return notice("failed", "No result", title, h("p", "explanation", sentence(cause)));
}

/**
 * A new answer is `held` for a while. Otherwise whatever arrived last leads, so that the last patient's answer never
 * stands for a slide that has none yet. `subject` is its key or its file.
 */
function lead(room: Room, held: Finished | undefined): { parts: Child[]; subject?: string } {
  if (held) return { parts: finished(held), subject: held.key };
  if (room.reading) return { parts: reading(room.reading), subject: room.reading.file };
  const last = room.finished.find((line) => !line.is_late);
  const newest = room.waiting.at(-1);
  if (newest && (!last || newest.is_newer))
    return { parts: [who(newest.file), unanswered(newest)], subject: newest.file };
  if (last) return { parts: finished(last), subject: last.key };
  return { parts: [notice("pending", "Ready", "Waiting for a slide")] };
}

/** Nobody scrolls a screen on the wall, so the type shrinks until every caution is on it. */
function fitType(): void {
  const main = document.querySelector("main");
  if (!main) return;
  for (let size = 1; size >= SMALLEST_TYPE; size -= 0.05) {
    main.style.fontSize = `${size}em`;
    if (main.scrollHeight <= main.clientHeight) return;
  }
}

function draw(room: Room, held: Finished | undefined): Child[] {
  const { parts, subject } = lead(room, held);
  const waiting = room.waiting.filter(({ file }) => file !== subject).reverse();
  const cards = [
    room.reading &&
      room.reading.file !== subject &&
      h("div", "card pending", h("span", "", room.reading.file), h("b", "", "Reading")),
    ...waiting
      .slice(0, 3)
      .map(({ file, stage, cause }) =>
        h(
          "div",
          { className: cause ? "card failed" : "card pending", title: cause ?? "" },
          h("span", "", file),
          h("b", "", capital(stage)),
        ),
      ),
    waiting.length > 3 &&
      h("div", "card pending", h("span", "", "and"), h("b", "", `${count(waiting.length - 3)} more`)),
    ...room.finished.map((line) => {
      const call = line.call || line.estimate ? headline(line) : line.status && STATUS[line.status];
      const text =
        line.key === subject
          ? "Open the slide"
          : `${call}${line.call && line.status !== "confident" ? ", uncertain" : ""}`;
      return h(
        "a",
        { className: `card ${line.status}`, href: caseLink(line.key) },
        h("span", "", line.file ?? line.case),
        h("b", "", text),
      );
    }),
  ];
  const fullScreen = h(
    "button",
    { className: "quiet", onclick: () => document.documentElement.requestFullscreen() },
    "Full screen",
  );
  return [
    header(room.synthetic, h("a", { href: "#cases" }, "All cases"), fullScreen),
    room.trouble && h("p", "alarm", `New slides cannot be seen. ${sentence(room.trouble)}`),
    h("main", "", ...parts),
    h("footer", "", ...cards),
  ];
}

export async function showRoom(signal: AbortSignal): Promise<void> {
  document.title = "Room · lungscope";
  document.body.className = "room";
  let drawn: Node | undefined;
  const queue = new AnswerQueue();
  addEventListener("resize", fitType, { signal });
  while (!signal.aborted) {
    const room = await ask<Room>("api/room", AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS)])).catch(
      sentence,
    );
    if (signal.aborted) return;
    // An answer that can no longer be kept up to date is taken down.
    const lost = (cause: string): Child[] => [
      header(false),
      h("main", "", notice("failed", "No contact", "This screen is not live", h("p", "explanation", cause))),
    ];
    const fresh = h(
      "div",
      "screen",
      ...(typeof room === "string" ? lost(room) : draw(room, queue.current(room.finished))),
    );
    if (!drawn?.isEqualNode(fresh)) {
      drawn = fresh.cloneNode(true);
      fill(document.body, fresh);
      fitType();
    }
    await new Promise((resume) => setTimeout(resume, POLL_MS));
  }
}
